#include "python/binding/mirror.h"

#include <string_view>

#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>
#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

namespace apex_hooks::python {
namespace {

class Branch : public torch::nn::Module {
 public:
  void add(std::string_view name, const at::Tensor& tensor, bool is_parameter) {
    if (const std::size_t dot = name.find('.'); dot != std::string_view::npos) {
      const std::string child(name.substr(0, dot));
      auto& branch = branches_[child];
      if (!branch) branch = register_module(child, std::make_shared<Branch>());
      return branch->add(name.substr(dot + 1), tensor, is_parameter);
    }
    // Registering sets requires_grad, if only to what it is.
    const c10::InferenceMode allows_that(tensor.is_inference());
    is_parameter ? register_parameter(std::string(name), tensor, tensor.requires_grad())
                 : register_buffer(std::string(name), tensor);
  }

 private:
  std::unordered_map<std::string, std::shared_ptr<Branch>> branches_;
};

struct IdleOptimizer : torch::optim::Optimizer {
  IdleOptimizer() : Optimizer(std::vector<torch::optim::OptimizerParamGroup>{}, nullptr) {}
  at::Tensor step(LossClosure /*closure*/) override { return {}; }
};

}  // namespace

struct Mirror::Parts {
  Branch root;
  IdleOptimizer optimizer;
};

Mirror::Mirror() : parts_(std::make_unique<Parts>()) {}
Mirror::~Mirror() = default;

void Mirror::show(const Contents& contents, const std::function<void(const Model&)>& call) {
  const auto empty = c10::make_scope_exit([&] {
    parts_->root = Branch();
    parts_->optimizer.param_groups().clear();
  });
  for (const auto& [name, tensor] : contents.parameters) parts_->root.add(name, tensor, true);
  for (const auto& [name, tensor] : contents.buffers) parts_->root.add(name, tensor, false);

  Model model(parts_->root);
  for (const auto& [glob, active, of] : contents.experts) model.experts(glob, active, of);
  if (contents.optimized) {
    parts_->optimizer.param_groups().emplace_back(*contents.optimized);
    model.optimizer(parts_->optimizer);
  }
  call(model);
}

}  // namespace apex_hooks::python
