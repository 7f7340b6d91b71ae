#include "hooks/tap/call.h"

#include <ATen/Context.h>

#include "hooks/release.h"
#include "hooks/tap/graph.h"

namespace apex_hooks::tap {

[[gnu::hot]] bool allows_tf32(Tf32Switch tf32) {
  const at::Context& context = at::globalContext();
  if (tf32 == Tf32Switch::convolution && !context.userEnabledCuDNN()) tf32 = Tf32Switch::matmul;
  const bool is_matmul = tf32 == Tf32Switch::matmul;
  const bool is_rnn = tf32 == Tf32Switch::rnn;
  if (!(is_matmul || is_rnn || tf32 == Tf32Switch::convolution) || at::NoTF32Guard::should_disable_tf32()) return false;
#if APEX_HOOKS_LIBTORCH_SINCE(2, 11)
  // Not allowTF32CuBLAS(), which throws in a job that uses the newer of LibTorch's two ways to set these.
  using enum at::Float32Op;
  const at::Float32Op op = is_matmul ? MATMUL : is_rnn ? RNN : CONV;
  return context.float32Precision(at::Float32Backend::CUDA, op) == at::Float32Precision::TF32;
#else
  return is_matmul ? context.allowTF32CuBLAS() : context.allowTF32CuDNN();
#endif
}

Argument::Argument(const c10::IValue& boxed) {
  if (boxed.isTensor()) {
    tensor_ = &boxed.toTensor();
  } else if (boxed.isInt()) {
    number_ = boxed.toInt();
  } else if (boxed.isBool()) {
    number_ = boxed.toBool() ? 1 : 0;
  } else if (boxed.isList()) {
    list_ = &boxed;
    const auto items = list();
    if (!items.empty() && items.front().isTensor()) tensor_ = &items.front().toTensor();
    if (!boxed.isBoolList()) return;
    number_ = 0;
    for (std::size_t i = items.size(); i-- > 0;) number_ = number_ << 1 | std::int64_t{items[i].toBool()};
  }
}

[[gnu::hot]] bool Call::needs_gradient(std::size_t input, bool otherwise) const {
  if (node == nullptr) return otherwise;
  return input < node->num_outputs() && node->task_should_compute_output(input);
}

Arithmetic arithmetic_of_rare(at::ScalarType type) {
  switch (type) {
    case at::kDouble:
    case at::kComplexDouble:
      return Arithmetic::fp64;
    case at::kHalf:
      return Arithmetic::fp16;
    case at::kChar:
    case at::kByte:
      return Arithmetic::int8;
    default:
      return c10::isFloat8Type(type) ? Arithmetic::fp8 : Arithmetic::other;
  }
}

}  // namespace apex_hooks::tap
