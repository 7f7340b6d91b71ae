// The worker of overhead.py for a job that links the hooks: worker WORKLOAD WATCHER FOLDER
#include <cstdio>

#include <ATen/record_function.h>
#include <torch/csrc/autograd/profiler_kineto.h>

#include <apex_hooks/apex_hooks.h>

#include "benchmarks/turns.h"
#include "benchmarks/workloads.h"

namespace apex_hooks::benchmarks {
namespace {

// The least that an observer must do to count FLOPs: be handed each operator's inputs, and look at the matmuls'.
void add_observer() {
  static thread_local volatile std::int64_t elements = 0;
  const auto observe = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    if (std::string_view(call.name()).ends_with("mm")) elements = elements + call.inputs()[1].toTensor().numel();
    return nullptr;
  };
  at::addGlobalCallback(at::RecordFunctionCallback(observe).needsInputs(true).scopes({at::RecordScope::FUNCTION}));
}

void with_profiler(const std::function<void()>& work) {
  namespace profiler = torch::autograd::profiler;
  const profiler::ProfilerConfig config(profiler::ProfilerState::KINETO, /*report_input_shapes=*/true,
                                        /*profile_memory=*/false, /*with_stack=*/false, /*with_flops=*/true);
  profiler::prepareProfiler(config, {profiler::ActivityType::CPU});
  profiler::enableProfiler(config, {profiler::ActivityType::CPU});
  work();
  profiler::disableProfiler();
}

void work(const std::string& name, std::string_view watcher, const std::string& folder) {
  if (watcher == "profiler") std::ignore = std::freopen("/dev/null", "w", stderr);
  set_up_worker(/*idle_thread=*/watcher != "one thread only");
  const Workload workload = make_workload(name, at::kCPU);
  const bool all_sinks = watcher == "all sinks";
  Hooks hooks = attach(*workload.model, {.enabled = watcher == "hooks and log" || all_sinks,
                                         .log = folder + "/run.jsonl",
                                         .skip = {"cores"},
                                         .peak_tflops = 1,
                                         .tensorboard = all_sinks ? folder : "",
                                         .prometheus = all_sinks ? folder + "/run.prom" : ""});
  if (watcher == "RecordFunction") add_observer();
  serve_turns([&](int steps) {
    const auto turn = [&] {
      for (int step = 0; step < steps; ++step) hooks.step({.tokens = 32, .loss = workload.step()});
    };
    watcher == "profiler" ? with_profiler(turn) : turn();
  });
}

}  // namespace
}  // namespace apex_hooks::benchmarks

// NOLINTNEXTLINE(bugprone-exception-escape)
int main(int argc, char** argv) {
  if (argc != 4) return 2;
  apex_hooks::benchmarks::work(argv[1], argv[2], argv[3]);
}
