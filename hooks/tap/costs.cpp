// Matrix products, convolutions and recurrent layers.
#include "hooks/tap/costs.h"

#include <stdexcept>

#include <ATen/NestedTensorImpl.h>

namespace apex_hooks::tap::costs {
namespace {

std::int64_t rows_of(const at::Tensor& tensor) {
  return c10::multiply_integers(tensor.sizes().slice(0, tensor.dim() - 1));
}

[[gnu::noinline]] Result nested_product(const Call& call) {
  if (!call.result.is_nested()) return std::nullopt;
  const auto results = components(call.result);
  const auto lefts =
      call.left().is_nested() ? components(call.left()) : std::vector(results.size(), call.left().sizes());
  Cost cost;
  for (std::size_t i = 0; i < results.size(); ++i) {
    cost.flops += times(2, c10::multiply_integers(results[i]), lefts.at(i).back());
  }
  return cost;
}

// A weight is [channels, other channels / groups, kernel...]. Each element on the side of its first dimension, which is
// the output's or a transposed convolution's input's, meets all the rest of the weight once.
std::int64_t convolution_flops(const at::Tensor& side, const at::Tensor& weight) {
  return times(2, side.numel(), c10::multiply_integers(weight.sizes().slice(1)));
}

// The weight is [kernel, input channels, output channels].
std::int64_t time_first_flops(const at::Tensor& output, const at::Tensor& weight) {
  return times(2, output.numel(), weight.size(0), weight.size(1));
}

std::int64_t count(bool first, bool second) { return std::int64_t{first} + std::int64_t{second}; }

// One layer in one direction, costed as the matmuls that LibTorch runs for it where it has no fused kernel.
struct Recurrence {
  struct Weight {
    std::int64_t elements = 0;
    bool trains = false;
  };
  std::int64_t tokens = 0;
  std::int64_t first_tokens = 0;  // those that start from the given hidden state
  Weight input, hidden, projection;

  std::int64_t forward() const { return times(2, tokens, input.elements + hidden.elements + projection.elements); }

  std::int64_t backward(bool to_input, bool to_first_state) const {
    const std::int64_t for_each_token = input.elements * count(to_input, input.trains) +
                                        hidden.elements * count(true, hidden.trains) +
                                        projection.elements * count(true, projection.trains);
    return times(2, tokens, for_each_token) - (to_first_state ? 0 : times(2, first_tokens, hidden.elements));
  }
};

}  // namespace

void throw_overflow() { throw std::overflow_error("too many FLOPs for 64 bits"); }

std::vector<at::IntArrayRef> components(const at::Tensor& nested) {
  const at::Tensor& table = at::native::get_nested_tensor_impl(nested)->get_nested_sizes();
  std::vector<at::IntArrayRef> sizes;
  for (std::int64_t row = 0; table.dim() == 2 && row < table.size(0); ++row) {
    sizes.emplace_back(table.const_data_ptr<std::int64_t>() + row * table.stride(0), table.size(1));
  }
  return sizes;
}

[[gnu::hot]] Result product(const Call& call) {
  if (call.left().is_nested() || call.right().is_nested()) return nested_product(call);
  return Cost{dense_product(call.left(), call.result)};
}

Result outer_product(const Call& call) { return Cost{times(2, call.left().numel(), call.right().numel())}; }

Result summed_products(const Call& call) { return Cost{times(2, call.left().numel(), call.right().size(-1))}; }

// Offsets split a two-dimensional operand among the groups, so only two stacks of matrices have a factor for them.
Result grouped_product(const Call& call) {
  const at::Tensor& left = call.left();
  const std::int64_t groups = left.dim() == 3 && call.right().dim() == 3 ? left.size(0) : 1;
  return Cost{times(2, groups, left.size(-2), inner_size(left), call.right().size(-1))};
}

Result listed_products(const Call& call) {
  Cost cost;
  for (std::size_t i = 0; i < call[0].list().size(); ++i) {
    cost.flops += times(2, call[0].list()[i].toTensor().numel(), call[1].list()[i].toTensor().size(-1));
  }
  return cost;
}

Result linear_input_gradient(const Call& call) { return Cost{times(2, rows_of(call.left()), call.right().numel())}; }

Result linear_backward(const Call& call) {
  return Cost{times(linear_input_gradient(call)->flops, count(call[2].flag(0), call[2].flag(1)))};
}

[[gnu::hot]] Result convolution(const Call& call) {
  return Cost{convolution_flops(call[2].flag() ? call.left() : call.result, call.right())};
}

Result transposed_convolution(const Call& call) { return Cost{convolution_flops(call.left(), call.right())}; }

[[gnu::hot]] Result convolution_backward(const Call& call) {
  const std::int64_t forward = convolution_flops(call[4].flag() ? call[2].tensor() : call.left(), call.right());
  return Cost{times(forward, count(call[3].flag(0), call[3].flag(1)))};
}

Result time_first_convolution(const Call& call) { return Cost{time_first_flops(call.result, call.right())}; }

Result time_first_convolution_backward(const Call& call) {
  return Cost{
      times(time_first_flops(call.left(), call.right()), count(call.needs_gradient(0), call.needs_gradient(1)))};
}

// The node's inputs are: input, two weights, two biases, hidden state, cell state.
[[gnu::hot]] Result rnn_layer(const Call& call) {
  const Recurrence layer = {.tokens = rows_of(call.left()),
                            .first_tokens = rows_of(call[3].tensor()),
                            .input = {call.right().numel(), call.needs_gradient(1)},
                            .hidden = {call[2].tensor().numel(), call.needs_gradient(2)}};
  if (!call.op.formula->is_backward) return Cost{layer.forward()};
  return Cost{layer.backward(call.needs_gradient(0), call.needs_gradient(5))};
}

// Each layer and direction has two weights, then perhaps two biases, then perhaps a projection. The node's inputs are:
// input, the weights, hidden state, cell state. The flags are for: input, hidden state, cell state, weights.
Result rnn_stack(const Call& call) {
  const auto weights = call[1].list();
  const auto stride = static_cast<std::size_t>(call[2].number());
  const std::size_t directions = call[4].flag() ? 2 : 1;
  const auto batch_sizes = call[5].list();
  const Argument& wanted = call[6];
  const auto weight = [&](std::size_t index) {
    return Recurrence::Weight{weights[index].toTensor().numel(), call.needs_gradient(1 + index, wanted.flag(3))};
  };

  Cost cost;
  bool to_input = wanted.flag(0);
  bool to_output = false;
  for (std::size_t first = 0; first < weights.size(); first += stride) {
    const std::size_t direction = first / stride % directions;
    const bool starts_from_ends = direction == 1 && !batch_sizes.empty();
    const Recurrence layer = {.tokens = rows_of(call.left()),
                              .first_tokens = starts_from_ends ? batch_sizes.back().toInt() : call[3].tensor().size(1),
                              .input = weight(first),
                              .hidden = weight(first + 1),
                              .projection = stride % 2 == 1 ? weight(first + stride - 1) : Recurrence::Weight{}};
    if (!call.op.formula->is_backward) {
      cost.flops += layer.forward();
      continue;
    }
    bool is_needed = to_input || wanted.flag(1) || wanted.flag(2);
    for (std::size_t index = first; index < first + stride; ++index) is_needed |= weight(index).trains;
    if (is_needed) cost.flops += layer.backward(to_input, wanted.flag(1));
    to_output |= is_needed;
    if (direction + 1 == directions) to_input = to_output;
  }
  return cost;
}

}  // namespace apex_hooks::tap::costs
