// Looking at the autograd graph without changing it.
#pragma once

#include <cstring>
#include <typeinfo>

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

namespace apex_hooks::tap {

using torch::autograd::Node;

/// Unlike Tensor::grad_fn(), it makes no node for a stale view, takes no lock and changes no reference count.
inline const Node* maker_of(const at::Tensor& tensor) {
  const auto* meta = static_cast<const torch::autograd::AutogradMeta*>(tensor.unsafeGetTensorImpl()->autograd_meta());
  return meta != nullptr ? meta->grad_fn_.get() : nullptr;
}

inline bool is_kind(const Node& node, const char* part_of_type) {
  return std::strstr(typeid(node).name(), part_of_type) != nullptr;
}

/// Whether it is the derivative of an ATen operator, rather than a custom Function in C++ or Python.
inline bool is_builtin(const Node& node) { return is_kind(node, "8autograd9generated"); }

}  // namespace apex_hooks::tap
