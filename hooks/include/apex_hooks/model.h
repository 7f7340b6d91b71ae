// A view of what trains.
//
//   apex_hooks::count_parameters(*net).total;
//   apex_hooks::Model({{"generator", *g}, {"critic", *d}, {"log_alpha", log_alpha}});
//   apex_hooks::Model(*net).experts("blocks.*.experts.*", 2, 8).optimizer(adam);
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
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

/// Owns nothing: what it views must outlive each call that it is passed to.
class Model {
 public:
  /// A module or a tensor, and the prefix of its parameters' names.
  class Part {
   public:
    Part(std::string name, const torch::nn::Module& module);
    Part(std::string name, const torch::jit::Module& module);
    Part(std::string name, const at::Tensor& tensor);
  };

  Model(const torch::nn::Module& module);
  Model(const torch::jit::Module& module);
  Model(std::initializer_list<Part> parts);
  explicit Model(std::vector<Part> parts);

  /// The parameters that match `glob` are routed experts, and each token uses `active` of every `of`.
  Model& experts(std::string glob, std::int64_t active, std::int64_t of);

  /// Given at least one optimizer, start-up checks that every trainable parameter is in one.
  Model& optimizer(const torch::optim::Optimizer& optimizer);

  const std::vector<RoutedExperts>& routed_experts() const;
};

/// The parameters of one process. A tensor with several names counts once.
ParameterCounts count_parameters(const Model& model);

}  // namespace apex_hooks
