#include "launch/preload/optimizers.h"

#include <algorithm>

#include <boost/container_hash/hash.hpp>
#include <torch/csrc/autograd/variable.h>
#include <torch/optim/optimizer.h>

#include "hooks/census.h"

namespace apex_hooks::preload {
namespace {

// More than any job runs its other optimizers between two steps of the first, as a WGAN does its critic's.
constexpr int kStepsUntilLeaderIsGone = 128;

std::vector<at::Tensor> tensors_of(const torch::optim::Optimizer& optimizer) {
  std::vector<at::Tensor> tensors;
  for (const auto& group : optimizer.param_groups()) {
    tensors.insert(tensors.end(), group.params().begin(), group.params().end());
  }
  return tensors;
}

}  // namespace

struct Optimizers::Weak {
  explicit Weak(const at::Tensor& tensor) : impl(tensor.getIntrusivePtr()) {}
  bool expired() const { return impl.expired(); }
  const void* address() const { return impl._unsafe_get_target(); }  // no other tensor gets it while this lives

  c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> impl;
};

Optimizers::Optimizers() = default;
Optimizers::~Optimizers() = default;

void Optimizers::built(const Optimizer& optimizer) {
  built_since_leader_ = true;
  take_in(optimizer);
}

void Optimizers::take_in(const Optimizer& optimizer) {
  std::erase_if(weights_, [&](const Weak& weight) { return weight.expired() && known_.erase(weight.address()) > 0; });
  for (const at::Tensor& tensor : tensors_of(optimizer)) {
    if (!known_.insert(tensor.unsafeGetTensorImpl()).second) continue;
    weights_.emplace_back(tensor);
    have_grown_ = true;
  }
}

bool Optimizers::ends_step(const Optimizer& optimizer) {
  if (&optimizer != leader_ && !succeeds_leader(optimizer) && ++steps_since_leader_ < kStepsUntilLeaderIsGone) {
    return false;
  }
  if (&optimizer != leader_ || built_since_leader_) {
    take_in(optimizer);
    leaders_weights_.clear();
    for (const at::Tensor& tensor : tensors_of(optimizer)) leaders_weights_.emplace_back(tensor);
  }
  leader_ = &optimizer;
  built_since_leader_ = false;
  steps_since_leader_ = 0;
  return true;
}

// The leader's model is gone, or has been given a new optimizer.
bool Optimizers::succeeds_leader(const Optimizer& optimizer) const {
  if (std::ranges::all_of(leaders_weights_, &Weak::expired)) return true;
  if (!built_since_leader_) return false;
  std::unordered_set<const void*> own;
  for (const at::Tensor& tensor : tensors_of(optimizer)) own.insert(tensor.unsafeGetTensorImpl());
  return std::ranges::any_of(leaders_weights_, [&](const Weak& weight) { return own.contains(weight.address()); });
}

std::vector<Parameter> Optimizers::living() const {
  std::vector<Model::Part> parts;
  for (const Weak& weight : weights_) {
    if (auto tensor = weight.impl.lock())
      parts.emplace_back(std::to_string(parts.size()), at::Tensor(std::move(tensor)));
  }
  return distinct_parameters(Model(std::move(parts)));
}

bool Optimizers::are_in_use() const {
  return std::ranges::any_of(living(), [](const Parameter& weight) {
    return weight.tensor.grad().defined() || torch::autograd::impl::try_get_grad_accumulator(weight.tensor);
  });
}

Weights Optimizers::weigh(const Optimizer& optimizer) {
  have_grown_ = false;
  Weights weights;
  std::size_t fingerprint = 0;
  for (const Holding& holding : holdings_of(living())) {
    weights.elements += holding.elements;
    weights.trainable += holding.trainable ? holding.elements : 0;
    weights.bytes += holding.bytes;
    boost::hash_combine(fingerprint, holding.fingerprint.value_or(0));
  }
  std::vector<Parameter> gradients;
  for (const at::Tensor& tensor : tensors_of(optimizer)) {
    if (tensor.grad().defined()) gradients.push_back({.tensor = tensor.grad()});
  }
  for (const Holding& holding : holdings_of(gradients))
    boost::hash_combine(fingerprint, holding.fingerprint.value_or(0));
  weights.fingerprint = fingerprint;
  return weights;
}

std::unique_ptr<Device> Optimizers::device() const { return device_of(living()); }

}  // namespace apex_hooks::preload
