#include <ATen/core/Tensor.h>
#include <ATen/ops/_conv_depthwise2d_ops.h>
#include <ATen/ops/_convolution_ops.h>
#include <ATen/ops/_efficient_attention_backward_ops.h>
#include <ATen/ops/_efficient_attention_forward_ops.h>
#include <ATen/ops/_flash_attention_backward_ops.h>
#include <ATen/ops/_flash_attention_forward_ops.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention_backward_ops.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention_ops.h>
#include <ATen/ops/_scaled_dot_product_efficient_attention_backward_ops.h>
#include <ATen/ops/_scaled_dot_product_efficient_attention_ops.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_backward_ops.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward_ops.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_ops.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_ops.h>
#include <ATen/ops/_scaled_mm_ops.h>
#include <ATen/ops/_slow_conv2d_backward_ops.h>
#include <ATen/ops/_slow_conv2d_forward_ops.h>
#include <ATen/ops/addmm_ops.h>
#include <ATen/ops/addmv_ops.h>
#include <ATen/ops/baddbmm_ops.h>
#include <ATen/ops/bmm_ops.h>
#include <ATen/ops/convolution_backward_ops.h>
#include <ATen/ops/convolution_ops.h>
#include <ATen/ops/cudnn_convolution_ops.h>
#include <ATen/ops/dot_ops.h>
#include <ATen/ops/matmul_ops.h>
#include <ATen/ops/mkldnn_convolution_ops.h>
#include <ATen/ops/mkldnn_rnn_layer_backward_ops.h>
#include <ATen/ops/mkldnn_rnn_layer_ops.h>
#include <ATen/ops/mm_ops.h>
#include <ATen/ops/mv_ops.h>

// Older releases lack the first of these. There the others, if present, take the boxed kernel.
#if __has_include(<ATen/ops/_cudnn_attention_backward_ops.h>)
#include <ATen/ops/_cudnn_attention_backward_ops.h>
#include <ATen/ops/_cudnn_attention_forward_ops.h>
#include <ATen/ops/_grouped_mm_ops.h>
#define NEWER_OPS , ops::_cudnn_attention_forward, ops::_cudnn_attention_backward, ops::_grouped_mm
#else
#define NEWER_OPS
#endif

#include "hooks/tap/kernels.h"
#include "hooks/tap/plain_product.h"

namespace apex_hooks::tap {
namespace {

namespace ops = at::_ops;

const at::Tensor& first_of(const at::Tensor* result) { return *result; }
template <class... Results>
const at::Tensor& first_of(const std::tuple<Results...>* results) {
  return std::get<0>(*results);
}

// Where the left operand of a product of two matrices stands. The right one follows it.
template <class Op>
constexpr std::optional<std::size_t> kLeftMatrix = std::nullopt;
template <>
constexpr std::optional<std::size_t> kLeftMatrix<ops::mm> = 0;
template <>
constexpr std::optional<std::size_t> kLeftMatrix<ops::addmm> = 1;

template <class Op, class Signature = Op::schema>
struct Kernel;

template <class Op, class Result, class... Arguments>
struct Kernel<Op, Result(Arguments...)> {
  // Not a functor's member: a thread that reads the dispatch table while it is written may get the old functor.
  static inline const Operator* op = nullptr;

  // NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is the operator's
  [[gnu::always_inline]] static Result run(c10::DispatchKeySet keys, Arguments... arguments) {
    Recorder* const recorder = has_own_work(keys) ? Recorder::if_counting() : nullptr;
    if (C10_UNLIKELY(recorder == nullptr)) return pass_on<Op>(keys, arguments...);

    const Assigned inside(recorder->inside_operator, true);
    try {
      Result result = pass_on<Op>(keys, arguments...);
      if constexpr (constexpr auto kLeft = kLeftMatrix<Op>; kLeft) {
        const auto all = std::tie(arguments...);
        const bool on_cuda = below_tap(keys) == c10::DispatchKeySet(c10::DispatchKey::CUDA);
        const bool is_dense = on_cuda || below_tap(keys) == c10::DispatchKeySet(c10::DispatchKey::CPU);
        if (C10_LIKELY(is_dense && recorder->record_if_plain(get<*kLeft>(all), get<*kLeft + 1>(all), result, on_cuda)))
          return result;
      }
      record(*recorder, keys, first_of(&result), arguments...);
      return result;
    } catch (c10::Error& error) {
      const Argument views[] = {Argument(arguments)...};
      recorder->explain(error, {*op, views, at::Tensor()});
      throw;
    }
  }

  // Too much code for every operator, but most calls are of two.
  [[gnu::hot, gnu::flatten]] static Result run_in_one_piece(c10::DispatchKeySet keys, Arguments... arguments) {
    return run(keys, arguments...);
  }

  [[gnu::always_inline]] static void record(Recorder& recorder, c10::DispatchKeySet keys, const at::Tensor& result,
                                            const Arguments&... arguments) {
    const Argument views[] = {Argument(arguments)...};
    Call call = {*op, views, result};
    if (!is_rehearsal(keys, call.left())) recorder.record(call);
  }

  // In inference mode a dense matmul gets here too, on its way to mm or bmm.
  static bool has_own_work(c10::DispatchKeySet keys) {
    return !std::is_same_v<Op, ops::matmul> || keys.has(c10::DispatchKey::NestedTensor);
  }

  static std::optional<c10::KernelFunction> if_named(const c10::OperatorName& name, const Operator& counted) {
    if (name.name != Op::name || name.overload_name != Op::overload_name) return std::nullopt;
    op = &counted;
    if constexpr (kLeftMatrix<Op>) {
      return c10::KernelFunction::makeFromUnboxedFunction(TORCH_FN(run_in_one_piece));
    } else {
      return c10::KernelFunction::makeFromUnboxedFunction(TORCH_FN(run));
    }
  }
};

template <class... Ops>
std::optional<c10::KernelFunction> find_among(const c10::OperatorName& name, const Operator& op) {
  for (const auto if_named : {&Kernel<Ops>::if_named...}) {
    if (auto kernel = if_named(name, op)) return kernel;
  }
  return std::nullopt;
}

}  // namespace

std::optional<c10::KernelFunction> unboxed_kernel(const c10::OperatorName& name, const Operator& op) {
  return find_among<ops::mm, ops::mm_out, ops::addmm, ops::addmm_, ops::addmm_out, ops::bmm, ops::bmm_out, ops::baddbmm,
                    ops::matmul, ops::mv, ops::addmv_, ops::dot, ops::_scaled_mm, ops::convolution, ops::_convolution,
                    ops::convolution_backward, ops::cudnn_convolution, ops::mkldnn_convolution, ops::mkldnn_rnn_layer,
                    ops::mkldnn_rnn_layer_backward, ops::_conv_depthwise2d, ops::_slow_conv2d_forward,
                    ops::_slow_conv2d_backward_output_mask, ops::_scaled_dot_product_flash_attention_for_cpu,
                    ops::_scaled_dot_product_flash_attention_for_cpu_backward, ops::_scaled_dot_product_flash_attention,
                    ops::_scaled_dot_product_flash_attention_backward, ops::_scaled_dot_product_efficient_attention,
                    ops::_scaled_dot_product_efficient_attention_backward, ops::_scaled_dot_product_cudnn_attention,
                    ops::_scaled_dot_product_cudnn_attention_backward, ops::_flash_attention_forward,
                    ops::_flash_attention_backward, ops::_efficient_attention_forward,
                    ops::_efficient_attention_backward NEWER_OPS>(name, op);
}

}  // namespace apex_hooks::tap
