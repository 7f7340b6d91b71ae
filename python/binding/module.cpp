// apex_hooks._core: the library's calls, with their arguments converted. _core.pyi has their types.
#include <fmt/format.h>
#include <pybind11/conduit/pybind11_conduit_v1.h>
#include <pybind11/functional.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include <apex_hooks/estimate.h>

#include "hooks/meter.h"
#include "hooks/tap/bypass.h"
#include "hooks/tap/compiled_run.h"
#include "hooks/tap/install.h"
#include "python/binding/attachment.h"
#include "python/binding/step.h"
#include "python/binding/store_group.h"

namespace torch::jit {
// Its header brings the whole of TorchScript.
TORCH_PYTHON_API pybind11::object toPyObject(c10::IValue);  // NOLINT(readability-identifier-naming)
}  // namespace torch::jit

namespace apex_hooks::python {
namespace {

namespace py = pybind11;
using Unlocked = py::call_guard<py::gil_scoped_release>;

// One of the library's scoped objects, for a `with` block.
struct Scope {
  std::shared_ptr<void> object;

  template <class Object, class... Arguments>
  static Scope of(Arguments&&... arguments) {
    return {std::make_shared<Object>(std::forward<Arguments>(arguments)...)};
  }
};

TensorKind kind_of(const py::object& dtype, const py::object& device) {
  TensorKind kind;
  if (!dtype.is_none()) kind.dtype = dtype.cast<at::ScalarType>();
  if (!device.is_none()) kind.device = device.cast<at::Device>();
  return kind;
}

// It returns the text of what it raised, which unlike pybind11's has no traceback. The check is passed by reference.
using PythonProbe = std::function<std::optional<std::string>(ShapeCheck*)>;

Probe throwing(const PythonProbe& probe) {
  return [&probe](ShapeCheck& check) {
    if (const auto error = probe(&check)) throw std::runtime_error(*error);
  };
}

template <class Work>
auto with_model(const Contents& contents, const Work& work) {
  decltype(work(std::declval<const Model&>())) result;
  Mirror().show(contents, [&](const Model& model) { result = work(model); });
  return result;
}

py::tuple counts_of(const ParameterCounts& counts) {
  return py::make_tuple(counts.total, counts.trainable, counts.active, counts.idle);
}

Options parse_options(std::vector<std::string> flags) {
  flags.insert(flags.begin(), "python");
  std::vector<char*> argv;
  argv.reserve(flags.size());
  for (std::string& flag : flags) argv.push_back(flag.data());
  int argc = static_cast<int>(argv.size());
  return Options::parse(argc, argv.data());
}

void bind_settings(py::module_& module) {
  py::class_<Options>(module, "Options")
      .def(py::init(&parse_options))
      .def_readwrite("enabled", &Options::enabled)
      .def_readwrite("quiet", &Options::quiet)
      .def_readwrite("compare", &Options::compare)
      .def_readonly("timeout", &Options::timeout)
      .def_property_readonly("alone", [](const Options& it) { return it.group == Options::Ranks::self; })
      .def("add_callback",
           [](Options& it, const std::function<void(std::string)>& callback) {
             it.callbacks.emplace_back([callback](const Record& record) { callback(to_json_line(record)); });
           })
      .def("add_check", [](Options& it, std::string name, const std::function<std::optional<std::string>()>& run) {
        it.own_checks.push_back({std::move(name), [run] {
                                   const auto fault = run();
                                   return fault ? Findings{{.what = *fault}} : Findings{};
                                 }});
      });

  py::class_<Layout>(module, "Layout")
      .def(py::init([](const std::vector<std::pair<std::string, int>>& sizes, std::vector<int> coordinates) {
        std::vector<Layout::Axis> axes;
        axes.reserve(sizes.size());
        for (const auto& [name, size] : sizes) axes.emplace_back(name, size);
        Layout layout(std::move(axes));
        layout.connection.coordinates = std::move(coordinates);
        return layout;
      }))
      .def("split", [](Layout& it, const std::string& glob, const std::string& axis) { it.split(glob, axis); })
      .def("tie", [](Layout& it, const std::string& name, const std::string& other) { it.tie(name, other); })
      .def("flat", [](Layout& it, const std::string& glob, const std::string& axis,
                      const std::vector<Layout::Member>& members) { it.flat(glob, axis, members); })
      .def("packed", [](Layout& it, const std::string& glob, int bits) { it.packed(glob, bits); })
      .def("connected", [](Layout it, py::handle store, int rank, int size, int world_size) {
        // A cast would work only if torch was built with the same pybind11.
        auto* const shared = pybind11_conduit_v1::get_type_pointer_ephemeral<c10d::Store>(store.ptr());
        if (shared == nullptr) throw py::type_error("torch's Store has another C++ ABI than apex_hooks");
        const Seat seat{Store::reclaim_copy(shared), rank, size, world_size};
        it.connection.open = [seat](double timeout) { return store_group(seat, timeout); };
        return it;
      });
}

void bind_model(py::module_& module) {
  py::class_<Contents>(module, "Contents")
      .def(py::init<NamedTensors, NamedTensors, decltype(Contents::experts), decltype(Contents::optimized)>());
  module.def("count_parameters", [](const Contents& it) { return counts_of(with_model(it, count_parameters)); });

  py::class_<ShapeCheck>(module, "ShapeCheck")
      .def("expect",
           [](ShapeCheck& it, const std::string& name, const std::variant<at::Tensor, std::vector<at::Tensor>>& shown,
              const std::string& pattern, const py::object& dtype, const py::object& device) {
             std::visit([&](const auto& tensors) { it.expect(name, tensors, pattern, kind_of(dtype, device)); }, shown);
           })
      .def("expect_decoder", [](ShapeCheck& it, const at::Tensor& tokens, const std::optional<at::Tensor>& logits,
                                const std::optional<at::Tensor>& hidden_states, std::vector<at::Tensor> spec_logits,
                                std::vector<std::vector<at::Tensor>> caches, std::int64_t first_layer) {
        it.expect({tokens, logits.value_or(at::Tensor()), hidden_states.value_or(at::Tensor()), std::move(spec_logits),
                   std::move(caches), first_layer});
      });
  module.def("verify_shapes", [](const Contents& it, const Dims& dims, const PythonProbe& probe) {
    return with_model(it, [&](const Model& model) { return verify_shapes(model, dims, throwing(probe)); });
  });
}

py::tuple take(Meter& meter) {
  Flops sum;
  for (const Flops& flops : meter.take()) sum += flops;
  return py::make_tuple(sum.forward, sum.backward, sum.recompute, sum.masked, sum.no_grad - meter.no_grad_withdrawn(),
                        meter.uncounted());
}

void register_python_formula(const std::string& op, const std::function<std::int64_t(py::list)>& formula) {
  register_formula(op, [formula](c10::ArrayRef<c10::IValue> values) {
    const py::gil_scoped_acquire locked;
    py::list arguments;
    for (const c10::IValue& value : values) arguments.append(torch::jit::toPyObject(value));
    return formula(arguments);
  });
}

void bind_flops(py::module_& module) {
  using Graph = tap::CompiledGraph;
  using Calls = std::vector<std::tuple<Graph::Sizes, Graph::Sizes, bool, bool>>;
  py::class_<Graph>(module, "CompiledGraph")
      .def(py::init([](bool trains, const Calls& calls, const std::vector<Graph::JobCall>& forward_job_calls,
                       const std::vector<Graph::Operand>& copied_operands) {
        Graph graph = {trains, {}, forward_job_calls, copied_operands};
        for (const auto& [left, right, is_backward, has_gradient] : calls) {
          graph.calls.push_back({left, right, is_backward, has_gradient});
        }
        return graph;
      }));
  py::class_<Scope>(module, "Scope").def("close", [](Scope& it) { it.object.reset(); });
  py::class_<Meter>(module, "Meter").def(py::init()).def("take", take);
  py::class_<GraphFlops>(module, "GraphFlops")
      .def(py::init<const std::function<void()>&>())
      .def("replayed", &GraphFlops::replayed);
  module
      .def("attention_mask",
           [](bool causal, std::int64_t window) { return Scope::of<AttentionMask>(Mask{causal, window}); })
      .def("work_scope", [](bool split) { return Scope::of<WorkScope>(split ? Work::split : Work::replicated); })
      .def("uncounting", [] { return Scope::of<tap::Uncounting>(); })
      .def("rerun", [] { return Scope::of<tap::Rerun>(); })
      .def("compiled_run",
           [](const Graph& graph, const std::vector<at::Tensor>& copied) {
             return Scope::of<tap::CompiledRun>(graph, copied);
           })
      .def("mark_conversions", tap::mark_conversions)
      .def("watch_conversions", tap::watch_conversions)
      .def("operators_seen", tap::operators_seen)
      .def("mark_uncounted", tap::mark_uncounted)
      .def("mark_copy", mark_copy, Unlocked())
      .def("register_formula", register_python_formula);
}

void bind_hooks(py::module_& module) {
  using Text = const std::string&;
  py::class_<Attachment>(module, "Attachment")
      .def(py::init<const Contents&, const Options&, const Layout&>())
      .def("verify_shapes",
           [](Attachment& it, const Contents& contents, const Dims& dims, const PythonProbe& probe) {
             Shapes shapes;
             it.collectively(contents,
                             [&](Hooks& hooks, const Model&) { shapes = hooks.verify_shapes(dims, throwing(probe)); });
             return shapes;
           })
      .def("verify_batch",
           [](Attachment& it, const at::Tensor& batch) {
             it.collectively({}, [&](Hooks& hooks, const Model&) { hooks.verify_batch(batch); });
           })
      .def("rebind", [](Attachment& it, const Contents& contents) { it.collectively(contents, &Hooks::rebind); })
      .def("forget", &Attachment::forget)
      .def("address", [](Attachment& it) { return py::capsule(&it); })
      .def_static("step_method", step_method)
      .def("log", [](Attachment& it, Text name, double value) { it.hooks().log(name, value); })
      .def("missed", [](Attachment& it, Text what) { it.hooks().missed(what); })
      .def("expect", [](Attachment& it, Text name, const at::Tensor& tensor, Text pattern, const py::object& dtype,
                        const py::object& device) { it.hooks().expect(name, tensor, pattern, kind_of(dtype, device)); })
      .def("pause", [](Attachment& it, Text name) { return Scope::of<Span>(it.hooks().pause(name)); })
      .def("phase", [](Attachment& it, Text name) { return Scope::of<Span>(it.hooks().phase(name)); })
      .def("waiting", [](Attachment& it) { return Scope::of<Span>(it.hooks().waiting()); })
      .def("parameters", [](Attachment& it) { return counts_of(it.hooks().parameters()); })
      .def("finish", &Attachment::finish);
}

// Through text, as a double would round what is past 2^53.
py::int_ whole(WideCount count) { return py::int_(py::str(fmt::format("{:.0f}", count))); }

py::tuple figures_of(const Cost& cost) {
  return py::make_tuple(cost.parameters, cost.active(), whole(cost.forward()), whole(cost.training()),
                        whole(cost.training_masked()));
}

py::tuple estimate_config(const std::string& path, std::int64_t sequences, std::int64_t seq_len) {
  const Estimate result = estimate(read_model_config(path), {sequences, seq_len});
  py::dict components;
  for (std::size_t i = 0; i < kComponentNames.size(); ++i) {
    components[py::cast(kComponentNames[i])] = figures_of(result.components[i]);
  }
  return py::make_tuple(figures_of(result.total()), components);
}

}  // namespace
}  // namespace apex_hooks::python

PYBIND11_MODULE(_core, module) {
  using namespace apex_hooks::python;
  pybind11::register_local_exception<apex_hooks::CheckError>(module, "CheckError", PyExc_RuntimeError)
      .attr("__module__") = "apex_hooks";
  bind_settings(module);
  bind_model(module);
  bind_flops(module);
  bind_hooks(module);
  module.def("estimate", estimate_config);
}
