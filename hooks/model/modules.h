// Looking inside LibTorch's modules and optimizers, whose headers are slow to compile.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include <apex_hooks/model.h>

namespace apex_hooks {

enum class Role { parameter, buffer };

using TensorVisitor = std::function<void(std::string name, const at::Tensor& tensor, Role role)>;

/// Visits each defined tensor once for each of its names, in the order of registration.
void for_each_tensor(const Model& model, const TensorVisitor& visit);

/// What the model's optimizers update.
std::vector<at::Tensor> optimized_tensors(const Model& model);

/// Returns what puts back each module's train or eval mode, and the tensor or value under each of its names.
std::function<void()> save_modules(const Model& model);

}  // namespace apex_hooks
