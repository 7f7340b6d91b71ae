#include "hooks/tap/call.h"

#include <ATen/Context.h>

#include "hooks/tap/graph.h"

namespace apex_hooks::tap {
namespace {

bool allows_tf32(Tf32Switch tf32) {
  // Not allowTF32CuBLAS(), which throws in a job that uses the newer of LibTorch's two ways to set these.
  const auto allows = [](at::Float32Op op) {
    return at::globalContext().float32Precision(at::Float32Backend::CUDA, op) == at::Float32Precision::TF32 &&
           !at::NoTF32Guard::should_disable_tf32();
  };
  switch (tf32) {
    case Tf32Switch::matmul:
      return allows(at::Float32Op::MATMUL);
    case Tf32Switch::convolution:
      return allows(at::globalContext().userEnabledCuDNN() ? at::Float32Op::CONV : at::Float32Op::MATMUL);
    case Tf32Switch::rnn:
      return allows(at::Float32Op::RNN);
    default:
      return false;
  }
}

}  // namespace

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

bool Call::needs_gradient(std::size_t input, bool otherwise) const {
  if (node == nullptr || !is_builtin(*node)) return otherwise;
  return input < node->num_outputs() && node->task_should_compute_output(input);
}

Arithmetic arithmetic_of(at::ScalarType type, at::DeviceType device, Tf32Switch tf32) {
  switch (type) {
    case at::kDouble:
    case at::kComplexDouble:
      return Arithmetic::fp64;
    case at::kFloat:
    case at::kComplexFloat:
      return device == at::kCUDA && allows_tf32(tf32) ? Arithmetic::tf32 : Arithmetic::fp32;
    case at::kHalf:
      return Arithmetic::fp16;
    case at::kBFloat16:
      return Arithmetic::bf16;
    case at::kChar:
    case at::kByte:
      return Arithmetic::int8;
    default:
      return c10::isFloat8Type(type) ? Arithmetic::fp8 : Arithmetic::other;
  }
}

}  // namespace apex_hooks::tap
