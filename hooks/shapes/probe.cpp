#include "hooks/probe.h"

#include <exception>
#include <optional>

#include <c10/util/Exception.h>

#include "hooks/census.h"
#include "hooks/model/modules.h"
#include "hooks/shapes/expectations.h"
#include "hooks/shapes/observer.h"
#include "hooks/shapes/saved_tensors.h"
#include "hooks/shapes/thread_state.h"
#include "hooks/shapes/unregistered.h"
#include "hooks/tap/watch.h"

namespace apex_hooks {
namespace {

/// Without a backtrace, whose addresses would keep the ranks' equal findings from being merged.
std::optional<std::string> error_from(const std::function<void()>& work) {
  try {
    work();
    return std::nullopt;
  } catch (const c10::Error& error) {
    return error.what_without_backtrace();
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "an exception that is not a std::exception";
  }
}

}  // namespace

ProbeResult run_probe(const Model& model, const Dims& dims, const Probe& probe, const ModelDescription* config) {
  const std::vector<Parameter> parameters = distinct_parameters(model);
  const std::function<void()> restore_modules = save_modules(model);
  SavedTensors tensors(model);
  UnregisteredWeights unregistered(parameters);
  ShapeCheck::State state(dims, config, [&](const at::Tensor& tensor) { unregistered.shown(tensor); });

  const std::optional<std::string> error = error_from([&] {
    run_isolated([&] {
      const Watch watch(named_weights(parameters));
      const OperatorObserver observer({&tensors, &unregistered});
      ShapeCheck check(state);
      probe(check);
    });
  });
  restore_modules();
  const Findings traces = tensors.restore();

  ProbeResult result = state.result();
  if (error) result.findings.push_back({.what = "the probe threw: " + *error});
  for (const Findings& more : {unregistered.findings(), traces}) {
    result.findings.insert(result.findings.end(), more.begin(), more.end());
  }
  return result;
}

Shapes verify_shapes(const Model& model, const Dims& dims, const Probe& probe) {
  ProbeResult result = run_probe(model, dims, probe, nullptr);
  if (status_of(result.findings) == Status::fail) throw CheckError(to_string(result.findings));
  if (!result.findings.empty()) {
    TORCH_WARN("[apex-hooks] ", to_string(result.findings));
  }
  return std::move(result.shapes);
}

}  // namespace apex_hooks
