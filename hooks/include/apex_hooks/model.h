// A view of what trains.
//
//   apex_hooks::count_parameters(*net).total;
//   apex_hooks::Model({{"generator", *g}, {"critic", *d}, {"log_alpha", log_alpha}});
//   apex_hooks::Model(*net).experts("blocks.*.experts.*", 2, 8).optimizer(adam);
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <ATen/core/Tensor.h>

#include <apex_hooks/counts.h>

namespace torch::nn {
class Module;
}
namespace torch::jit {
struct Module;
}
namespace torch::optim {
class Optimizer;
}

namespace apex_hooks {

/// A module holder such as torch::nn::Linear, or a pointer to a module.
template <class Pointer>
concept ModulePointer = requires(const Pointer& pointer) {
  { &*pointer } -> std::convertible_to<const torch::nn::Module*>;
};

/// A torch::nn::Module or an optimizer must outlive each call that its view is passed to. Tensors and TorchScript
/// modules are handles, and the view keeps a copy of the handle.
class Model {
 public:
  /// A tensor that is state but no parameter, such as a running mean. Probes put it back; counts leave it out.
  struct Buffer {
    explicit Buffer(at::Tensor tensor) : tensor(std::move(tensor)) {}
    at::Tensor tensor;
  };

  /// A module or a tensor, and the prefix of its parameters' names.
  class Part {
   public:
    using Target =
        std::variant<const torch::nn::Module*, std::shared_ptr<const torch::jit::Module>, at::Tensor, Buffer>;

    Part(std::string name, const torch::nn::Module& module) : Part(std::move(name), &module) {}
    Part(std::string name, const torch::nn::Module* module);
    Part(std::string name, const torch::jit::Module& module);
    Part(std::string name, const at::Tensor& tensor) : name_(std::move(name)), target_(tensor) {}
    Part(std::string name, Buffer buffer) : name_(std::move(name)), target_(std::move(buffer)) {}
    template <ModulePointer Pointer>
    Part(std::string name, const Pointer& module)
        : Part(std::move(name), static_cast<const torch::nn::Module*>(module ? &*module : nullptr)) {}

    const std::string& name() const { return name_; }
    const Target& target() const { return target_; }

   private:
    std::string name_;
    Target target_;
  };

  Model(const torch::nn::Module& module);
  Model(const torch::jit::Module& module);
  template <ModulePointer Pointer>
  Model(const Pointer& module) : Model({Part("", module)}) {}
  Model(std::initializer_list<Part> parts);
  explicit Model(std::vector<Part> parts);

  /// The parameters that match `glob` are routed experts, and each token uses `active` of every `of`.
  Model& experts(std::string glob, std::int64_t active, std::int64_t of);

  /// Given at least one optimizer, start-up checks that every trainable parameter is in one.
  Model& optimizer(const torch::optim::Optimizer& optimizer);

  const std::vector<Part>& parts() const { return parts_; }
  const std::vector<RoutedExperts>& routed_experts() const { return routed_experts_; }
  const std::vector<const torch::optim::Optimizer*>& optimizers() const { return optimizers_; }

 private:
  std::vector<Part> parts_;
  std::vector<RoutedExperts> routed_experts_;
  std::vector<const torch::optim::Optimizer*> optimizers_;
};

/// The parameters of one process. A tensor with several names counts once.
ParameterCounts count_parameters(const Model& model);

}  // namespace apex_hooks
