#include "python/binding/mirror.h"

#include <mutex>
#include <unordered_map>

#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>
#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

namespace apex_hooks::python {
namespace {

using torch::nn::Module;

struct IdleOptimizer : torch::optim::Optimizer {
  IdleOptimizer() : Optimizer(std::vector<torch::optim::OptimizerParamGroup>{}, nullptr) {}
  at::Tensor step(LossClosure /*closure*/) override { return {}; }
};

}  // namespace

struct Mirror::Parts {
  Module root;
  IdleOptimizer optimizer;
  std::unordered_map<std::string, std::shared_ptr<Module>> shown;  // by path, during a call
  std::mutex mutex;                                                // Python may free a module on any thread
  std::unordered_map<std::string, std::shared_ptr<Module>> standing;

  // The module that holds `name`, and the last part of that.
  std::pair<Module*, std::string> place_of(const std::string& name) {
    const std::size_t dot = name.rfind('.');
    if (dot == std::string::npos) return {&root, name};
    const std::string path = name.substr(0, dot);
    if (!shown.contains(path)) {
      const auto [parent, child] = place_of(path);
      const std::scoped_lock lock(mutex);
      shown[path] =
          parent->register_module(child, standing.try_emplace(path, std::make_shared<Module>()).first->second);
    }
    return {shown[path].get(), name.substr(dot + 1)};
  }

  void add(const std::string& name, const at::Tensor& tensor, bool is_parameter) {
    const auto [module, last] = place_of(name);
    const c10::InferenceMode allows_that(
        tensor.is_inference());  // registering sets requires_grad, if only to what it is
    is_parameter ? module->register_parameter(last, tensor, tensor.requires_grad())
                 : module->register_buffer(last, tensor);
  }

  void empty() {
    root = Module();
    for (const auto& [path, module] : std::exchange(shown, {})) *module = Module();
    optimizer.param_groups().clear();
  }
};

Mirror::Mirror() : parts_(std::make_unique<Parts>()) {}
Mirror::~Mirror() = default;

void Mirror::show(const Contents& contents, const std::function<void(const Model&)>& call) {
  const auto empty = c10::make_scope_exit([&] { parts_->empty(); });
  for (const auto& [name, tensor] : contents.parameters) parts_->add(name, tensor, true);
  for (const auto& [name, tensor] : contents.buffers) parts_->add(name, tensor, false);

  Model model(parts_->root);
  for (const auto& [glob, active, of] : contents.experts) model.experts(glob, active, of);
  if (contents.optimized) {
    parts_->optimizer.param_groups().emplace_back(*contents.optimized);
    model.optimizer(parts_->optimizer);
  }
  call(model);
}

void Mirror::forget(const std::string& path) {
  const std::scoped_lock lock(parts_->mutex);
  parts_->standing.erase(path);
}

}  // namespace apex_hooks::python
