// What the tap's tests share.
#pragma once

#include <map>
#include <ostream>
#include <string>
#include <vector>

#include <ATen/autocast_mode.h>
#include <gtest/gtest.h>
#include <torch/torch.h>

#include <apex_hooks/flops.h>

#include "hooks/meter.h"

namespace apex_hooks {

inline void PrintTo(const Flops& flops, std::ostream* out) {
  *out << "forward " << flops.forward << ", backward " << flops.backward << ", recompute " << flops.recompute
       << ", duplicate " << flops.duplicate << ", masked " << flops.masked << ", no_grad " << flops.no_grad;
}

namespace tap_test {

using torch::Tensor;
using Calls = std::map<std::string, std::int64_t>;

inline Tensor trained(at::IntArrayRef sizes, const at::TensorOptions& options = {}) {
  return torch::randn(sizes, options).requires_grad_();
}

/// Of work that has no uncounted operator.
inline Flops flops_of(const std::function<void()>& work) {
  const FlopCount count = count_flops(work);
  EXPECT_EQ(count.uncounted, Calls{});
  return static_cast<const Flops&>(count);
}

inline Flops step_of(const std::function<Tensor()>& forward) {
  return flops_of([&] { forward().sum().backward(); });
}

inline Flops total(const Tally& tally) {
  Flops sum;
  for (const Flops& flops : tally) sum += flops;
  return sum;
}

/// The FLOPs that `work` runs in each arithmetic, by its name.
inline Calls arithmetics_of(const std::function<void()>& work) {
  Meter meter;
  work();
  const Tally tally = meter.take();
  Calls used;
  for (std::size_t i = 0; i < tally.size(); ++i) {
    if (tally[i].model() != 0) used[std::string(kArithmeticNames[i])] = tally[i].model();
  }
  return used;
}

/// Changes one of LibTorch's switches until the end of the block.
class Switched {
 public:
  Switched(const std::function<void(bool)>& set, bool value, bool usual) : set_(set), usual_(usual) { set(value); }
  Switched(void (at::Context::*set)(bool), bool value, bool usual = true)
      : Switched([set](bool on) { (at::globalContext().*set)(on); }, value, usual) {}
  ~Switched() { set_(usual_); }
  Switched(const Switched&) = delete;
  Switched& operator=(const Switched&) = delete;

 private:
  std::function<void(bool)> set_;
  bool usual_;
};

inline Switched bf16_autocast(at::DeviceType device) {
  at::autocast::set_autocast_dtype(device, at::kBFloat16);
  const auto set = [device](bool on) {
    at::autocast::set_autocast_enabled(device, on);
    at::autocast::clear_cache();
  };
  return {set, true, false};
}

inline Tensor attend_by_hand(const Tensor& query, const Tensor& key, const Tensor& value) {
  return torch::softmax(query.matmul(key.transpose(-2, -1)), -1).matmul(value);
}

/// Activation checkpointing, as C++ jobs write it.
struct Checkpoint : torch::autograd::Function<Checkpoint> {
  using Block = std::function<Tensor(const Tensor&)>;
  struct Kept : torch::CustomClassHolder {
    Block block;
  };

  static Tensor forward(torch::autograd::AutogradContext* context, const Tensor& input, const Block& block) {
    const auto kept = c10::make_intrusive<Kept>();
    kept->block = block;
    context->saved_data["block"] = c10::IValue::make_capsule(kept);
    context->save_for_backward({input});
    return block(input);
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    const Tensor input = context->get_saved_variables()[0].detach().requires_grad_();
    const torch::AutoGradMode with_gradients(true);
    static_cast<Kept&>(*context->saved_data["block"].toCapsule()).block(input).backward(gradients[0]);
    return {input.grad(), Tensor()};
  }
};

/// input x weight with a hand-written backward, as tensor-parallel layers have.
struct Multiply : torch::autograd::Function<Multiply> {
  static Tensor forward(torch::autograd::AutogradContext* context, const Tensor& input, const Tensor& weight) {
    context->save_for_backward({input, weight});
    return input.mm(weight);
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    const auto saved = context->get_saved_variables();
    return {gradients[0].mm(saved[1].t()), saved[0].t().mm(gradients[0])};
  }
};

/// Stands in for a collective: its result has a storage of its own.
struct Gather : torch::autograd::Function<Gather> {
  static Tensor forward(torch::autograd::AutogradContext* /*context*/, const Tensor& shard) { return shard * 1; }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* /*context*/,
                                                 const torch::autograd::variable_list& gradients) {
    return gradients;
  }
};

}  // namespace tap_test
}  // namespace apex_hooks
