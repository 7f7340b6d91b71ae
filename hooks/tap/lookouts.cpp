#include <utility>

#include <ATen/core/Tensor.h>
#include <ATen/ops/_scaled_dot_product_attention_math_ops.h>
#include <ATen/ops/_softmax_ops.h>
#include <ATen/ops/copy_ops.h>
#include <ATen/ops/scaled_dot_product_attention_ops.h>

#include "hooks/tap/kernels.h"
#include "hooks/tap/recorder.h"

namespace apex_hooks::tap {
namespace {

namespace ops = at::_ops;

bool has_plain_sizes(const at::Tensor& tensor) {
  return tensor.defined() && !tensor.is_nested() && !tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides();
}

at::IntArrayRef plain_sizes(const at::Tensor& tensor) {
  return C10_LIKELY(has_plain_sizes(tensor)) ? tensor.sizes() : at::IntArrayRef();
}

std::uint16_t head_size(at::IntArrayRef sizes) {
  const std::int64_t size = sizes.end()[-1];
  return std::in_range<std::uint16_t>(size) ? static_cast<std::uint16_t>(size) : 0;
}

// Attention picks a kernel above the tap, and one choice is plain matmuls. This tells them what they are part of.
template <class Op, class... Rest>
[[gnu::flatten]] auto open_attention(c10::DispatchKeySet keys, const at::Tensor& query, const at::Tensor& key,
                                     const at::Tensor& value, const std::optional<at::Tensor>& mask, double dropout,
                                     bool causal, Rest... rest) {
  Recorder* const recorder = Recorder::if_counting();
  const at::IntArrayRef q = plain_sizes(query), k = plain_sizes(key), v = plain_sizes(value);
  if (C10_UNLIKELY(recorder == nullptr || q.size() < 2 || k.size() < 2 || v.size() < 2))
    return pass_on<Op>(keys, query, key, value, mask, dropout, causal, rest...);

  OpenAttention attention = {.queries = q.end()[-2],
                             .keys = k.end()[-2],
                             .heads = {head_size(q), head_size(v)},
                             .causal = causal,
                             .unread_mask = mask && mask->defined()};
  const Assigned open(recorder->attention, &attention);
  return pass_on<Op>(keys, query, key, value, mask, dropout, causal, rest...);
}

at::Tensor softmax(c10::DispatchKeySet keys, const at::Tensor& input, std::int64_t dim, bool half_to_float) {
  if (Recorder* const recorder = Recorder::if_counting(); recorder != nullptr && has_plain_sizes(input)) {
    recorder->squares.saw_softmax(input.numel());
  }
  return pass_on<ops::_softmax>(keys, input, dim, half_to_float);
}

// Every conversion ends in this operator. A frozen weight's has no autograd node to trace it by.
at::Tensor& copy(c10::DispatchKeySet keys, at::Tensor& target, const at::Tensor& source, bool non_blocking) {
  if (notice.tracing.get() && has_plain_sizes(target) && has_plain_sizes(source) &&
      (target.dtype() != source.dtype() ||
       target.key_set().highestBackendKey() != source.key_set().highestBackendKey())) {
    if (Recorder* const recorder = Recorder::if_counting()) recorder->weights.saw_conversion(target, source);
  }
  return pass_on<ops::copy_>(keys, target, source, non_blocking);
}

template <class Op, auto function>
Lookout lookout() {
  return {{Op::name, Op::overload_name}, c10::KernelFunction::makeFromUnboxedFunction(TORCH_FN(*function))};
}

// The arguments after the sixth differ between the operators, and between releases.
template <class Op, class Result, class... Rest>
Lookout attention_lookout(Result (* /*call*/)(const at::Tensor&, const at::Tensor&, const at::Tensor&,
                                              const std::optional<at::Tensor>&, double, bool, Rest...)) {
  return lookout<Op, &open_attention<Op, Rest...>>();
}

}  // namespace

std::vector<Lookout> lookouts() {
  using Attention = ops::scaled_dot_product_attention;
  using Math = ops::_scaled_dot_product_attention_math;
  Lookout any_kernel = attention_lookout<Attention>(&Attention::call);
  any_kernel.is_needed_on_cpu = false;  // there no heads are padded, and plain matmuls come through Math
  return {any_kernel, attention_lookout<Math>(&Math::call), lookout<ops::_softmax, &softmax>()};
}

Lookout conversion_lookout() { return lookout<ops::copy_, &copy>(); }

}  // namespace apex_hooks::tap
