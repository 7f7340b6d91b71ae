// The formulas. A multiply-add is 2 FLOPs. Each lists the arguments that it reads, in the table's order.
#pragma once

#include <vector>

#include "hooks/release.h"
#include "hooks/tap/call.h"

namespace apex_hooks::tap::costs {

using Result = std::optional<Cost>;

[[noreturn]] void throw_overflow();

/// Tensors on the meta device can be of any size.
template <class... Factors>
std::int64_t times(std::int64_t product, Factors... factors) {
  if ((__builtin_mul_overflow(product, factors, &product) || ...)) throw_overflow();
  return product;
}

/// The length of a product's sums. A byte of 4-bit floats holds two values.
inline std::int64_t inner_size(const at::Tensor& left) {
  return left.sizes().back() * (is_float4(left.scalar_type()) ? 2 : 1);
}

/// Each element of the result is a sum along the last dimension of the left operand.
inline std::int64_t dense_product(const at::Tensor& left, const at::Tensor& result) {
  return times(2, result.numel(), inner_size(left));
}

/// The sizes of each tensor in a nested one.
std::vector<at::IntArrayRef> components(const at::Tensor& nested);

// left, right
Result product(const Call& call);
Result outer_product(const Call& call);
Result summed_products(const Call& call);
Result grouped_product(const Call& call);
Result listed_products(const Call& call);
// gradient, weight, [which gradients]
Result linear_backward(const Call& call);
Result linear_input_gradient(const Call& call);

// input, weight, [transposed]
Result convolution(const Call& call);
Result transposed_convolution(const Call& call);
// gradient, weight, input, which gradients, [transposed]
Result convolution_backward(const Call& call);
// input, weight
Result time_first_convolution(const Call& call);
// gradient, weight
Result time_first_convolution_backward(const Call& call);

// input, input weight, hidden weight, first hidden state
Result rnn_layer(const Call& call);
// input, weights, weights a layer, first hidden state, bidirectional, batch sizes, [which gradients]
Result rnn_stack(const Call& call);

// query, key, value, mask tensor, causal, [window before, window after, query offsets, longest query, longest key]
Result attention(const Call& call);        // [batch, heads, sequence, width], causal from the first key
Result flash_attention(const Call& call);  // the same, but causal from the last key
Result flash_kernel(const Call& call);     // [batch, sequence, heads, width]
Result efficient_kernel(const Call& call);
// query, input weight, key, mask tensor
Result multi_head_attention(const Call& call);
// input, input weight, input, mask tensor, first and second feed-forward weights
Result encoder_layer(const Call& call);

}  // namespace apex_hooks::tap::costs
