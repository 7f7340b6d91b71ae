#include "optimizer.h"

#include <algorithm>
#include <cmath>
#include <map>

#include <ATen/ATen.h>

namespace train {
namespace {

constexpr double kWarmUpSteps = 10;
constexpr double kLargestGradientNorm = 1;
constexpr std::int64_t kBucketElements = 8 << 20;

/// Matrices decay; norms and biases do not.
std::vector<torch::optim::OptimizerParamGroup> parameter_groups(const std::vector<Held>& parameters) {
  std::vector<torch::optim::OptimizerParamGroup> groups;
  for (const int dims : {1, 2}) {
    const auto options = torch::optim::AdamWOptions().betas({0.9, 0.95}).weight_decay(dims == 2 ? 0.1 : 0);
    groups.emplace_back(std::vector<at::Tensor>(), std::make_unique<torch::optim::AdamWOptions>(options));
  }
  for (const Held& held : parameters) groups[held.parameter.dim() - 1].params().push_back(held.parameter);
  return groups;
}

}  // namespace

double learning_rate(double peak, std::int64_t step) {
  const double warmed = static_cast<double>(step) / kWarmUpSteps;
  return peak * std::min(warmed, 1 / std::sqrt(warmed));
}

Optimizer::Optimizer(const std::vector<Held>& parameters, const Mesh& mesh)
    : mesh_(mesh), adamw_(parameter_groups(parameters)) {
  // Buckets keep the order of their first parameters, so all ranks come to those they share in the same order.
  std::map<std::vector<const Group*>, std::size_t> filling;
  for (const auto& [parameter, copies] : parameters) {
    if (!filling.contains(copies) || buckets_[filling[copies]].elements >= kBucketElements) {
      filling[copies] = buckets_.size();
      buckets_.push_back({copies});
    }
    Bucket& bucket = buckets_[filling[copies]];
    bucket.parameters.push_back(parameter);
    bucket.elements += parameter.numel();
  }

  for (Bucket& bucket : buckets_) {
    bucket.gradients = at::zeros({bucket.elements}, mesh.device);
    std::int64_t offset = 0;
    for (const at::Tensor& parameter : bucket.parameters) {
      parameter.mutable_grad() = bucket.gradients.narrow(0, offset, parameter.numel()).view_as(parameter);
      offset += parameter.numel();
    }
  }
}

void Optimizer::step(double lr) {
  reduce_gradients();
  clip_gradients();
  for (auto& group : adamw_.param_groups()) group.options().set_lr(lr);
  adamw_.step();
  for (const Bucket& bucket : buckets_) bucket.gradients.zero_();
}

void Optimizer::reduce_gradients() const {
  for (const Bucket& bucket : buckets_) {
    for (const Group* group : bucket.copies) {
      group->sum(bucket.gradients);
      // Each tensor-parallel rank had the whole gradient already. Their mean keeps a GPU's rounding from parting them.
      if (group == &mesh_.tensor && group->size() > 1) bucket.gradients.div_(group->size());
    }
  }
}

/// By the norm of the whole model's gradient, in which an element counts once however many ranks have it.
void Optimizer::clip_gradients() const {
  at::Tensor square = at::zeros({}, mesh_.device);
  for (const Bucket& bucket : buckets_) {
    int copies = 1;
    for (const Group* group : bucket.copies) copies *= group->size();
    square += bucket.gradients.square().sum() / copies;
  }
  mesh_.world.sum(square);
  const at::Tensor scale = (kLargestGradientNorm * square.rsqrt()).clamp_max(1);
  for (const Bucket& bucket : buckets_) bucket.gradients.mul_(scale);
}

}  // namespace train
