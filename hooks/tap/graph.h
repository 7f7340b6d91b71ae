// Looking at the autograd graph without changing it.
#pragma once

#include <cstdint>
#include <cstring>
#include <typeinfo>

#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

namespace apex_hooks::tap {

using torch::autograd::Node;

/// Unlike Tensor::grad_fn(), it makes no node for a stale view, takes no lock and changes no reference count.
inline const Node* maker_of(const at::Tensor& tensor) {
  const auto* meta = static_cast<const torch::autograd::AutogradMeta*>(tensor.unsafeGetTensorImpl()->autograd_meta());
  return meta != nullptr ? meta->grad_fn_.get() : nullptr;
}

inline constexpr std::uint64_t kNoSequence = -1;  // before the thread's first node

/// The number of the running operator's node. That is the thread's newest, except that each stale view among its inputs
/// gets a node after it.
inline std::uint64_t own_sequence(const at::Tensor& left, const at::Tensor& right, bool grad_mode,
                                  std::uint64_t thread) {
  std::uint64_t sequence = at::sequence_number::peek() - 1;
  if (!grad_mode) return sequence;
  const auto skip_maker_of = [&](const at::Tensor& operand) {
    const Node* maker = maker_of(operand);
    if (C10_UNLIKELY(maker != nullptr && maker->sequence_nr() == sequence && maker->thread_id() == thread)) --sequence;
  };
  skip_maker_of(right);
  skip_maker_of(left);
  return sequence;
}

inline bool is_kind(const Node& node, const char* part_of_type) {
  return std::strstr(typeid(node).name(), part_of_type) != nullptr;
}

/// Whether it is the derivative of an ATen operator, rather than a custom Function in C++ or Python.
inline bool is_builtin(const Node& node) { return is_kind(node, "8autograd9generated"); }

}  // namespace apex_hooks::tap
