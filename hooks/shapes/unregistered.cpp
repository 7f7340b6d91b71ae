#include "hooks/shapes/unregistered.h"

#include <algorithm>
#include <initializer_list>

#include <c10/core/GradMode.h>
#include <fmt/format.h>

#include "hooks/model/listing.h"
#include "hooks/model/tensors.h"
#include "hooks/shapes/pattern.h"

namespace apex_hooks {
namespace {

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

bool is_broadcast_over(const at::Tensor& small, const at::Tensor& large) {
  return small.dim() < large.dim() || (small.dim() == large.dim() && small.dim() > 1 && small.size(0) < large.size(0));
}

/// Whether operand `index` stands where a layer puts its weights: one tensor that serves every row of the batch.
bool is_in_weights_place(const OperatorCall& call, std::size_t index) {
  const Operand& operand = call.operands[index];
  if (is_one_of(operand.argument, {"weight", "bias", "params", "w_ih", "w_hh", "b_ih", "b_hh"})) return true;
  if (call.operands.size() < 2) return false;
  if (is_one_of(call.name, {"aten::addmm", "aten::addmm_", "aten::baddbmm"}) && index == 0) {
    return is_broadcast_over(operand.tensor, call.operands[1].tensor);
  }
  if (is_one_of(call.name, {"aten::matmul", "aten::mm", "aten::addmm", "aten::addmm_", "aten::mv", "aten::einsum"})) {
    return index + 1 == call.operands.size() && operand.tensor.dim() <= 2;
  }
  if (call.name == "aten::add_" && index == 1 && operand.tensor.dim() == 1) return true;  // a bias, with no batch
  return call.operands.size() == 2 &&
         is_one_of(call.name, {"aten::add", "aten::add_", "aten::sub", "aten::sub_", "aten::mul", "aten::mul_",
                               "aten::div", "aten::div_"}) &&
         is_broadcast_over(operand.tensor, call.operands[1 - index].tensor);
}

}  // namespace

UnregisteredWeights::UnregisteredWeights(const std::vector<Parameter>& parameters) {
  for (const auto& [name, aliases, tensor] : parameters) {
    if (!storage_of(tensor)) continue;
    if (!origins_.contains(storage_of(tensor))) {
      remember(tensor, &sources_.emplace_back(Source{.name = name, .registered = true}));
    }
    if (tensor.requires_grad()) source_of(tensor)->trainable_elements += tensor.numel();
  }
}

void UnregisteredWeights::remember(const at::Tensor& tensor, Source* source) {
  if (!storage_of(tensor)) return;
  origins_.try_emplace(storage_of(tensor), Origin{tensor.storage().getWeakStorageImpl(), source});
}

UnregisteredWeights::Source* UnregisteredWeights::source_of(const at::Tensor& tensor) {
  if (const auto known = origins_.find(storage_of(tensor)); known != origins_.end()) return known->second.source;
  if (tensor.unsafeGetTensorImpl()->is_python_dispatch()) return nullptr;  // a wrapper, such as a DTensor
  if (!storage_of(tensor) || !tensor.requires_grad() || !tensor.is_leaf()) return nullptr;
  const Sizes sizes(tensor.sizes().data(), tensor.sizes().size());
  remember(tensor, &sources_.emplace_back(Source{.name = shape_text(sizes), .trainable_elements = tensor.numel()}));
  return &sources_.back();
}

void UnregisteredWeights::before(const OperatorCall& call) {
  if (!call.direct) return;
  std::vector<Source*> sources;  // of the operands; numbers, as in 2 * w, do not make an activation of a weight
  sole_source_ = nullptr;
  std::size_t tensors = 0;
  for (const Operand& operand : call.operands) {
    sources.push_back(source_of(operand.tensor));
    if (operand.tensor.unsafeGetTensorImpl()->is_wrapped_number()) continue;
    sole_source_ = ++tensors == 1 || sole_source_ == sources.back() ? sources.back() : nullptr;
  }
  const auto others = std::ranges::count_if(sources, [](const Source* of) { return !of || !of->registered; });
  for (std::size_t i = 0; i < sources.size(); ++i) {
    Source* source = sources[i];
    if (!source || (sole_source_ && !source->registered)) continue;
    if (source->registered) {
      use(*source, call);
      if (others > 0) last_parameter_ = source->name;
    } else if (others == 1 || call.operands[i].written) {
      source->is_data = true;  // parameters are applied to it, or it is refilled like a buffer for gathered weights
    } else if (is_in_weights_place(call, i)) {
      use(*source, call);
    }
  }
}

void UnregisteredWeights::use(Source& source, const OperatorCall& call) const {
  if (!source.registered && !source.used) {
    source.name += fmt::format(" in {}", call.name);
    if (!last_parameter_.empty()) source.name += fmt::format(" after {}", module_of(last_parameter_));
  }
  source.used = true;
  source.used_with_gradients |= c10::GradMode::is_enabled();
}

void UnregisteredWeights::after(std::span<const at::Tensor> results) {
  for (const at::Tensor& result : results) remember(result, sole_source_);
}

void UnregisteredWeights::shown(const at::Tensor& tensor) {
  if (Source* source = source_of(tensor)) source->is_data = true;
}

Findings UnregisteredWeights::findings() const {
  // Where the model ran with gradients, what ran without them is not meant to train: a teacher, say.
  const bool ran_with_gradients = std::ranges::any_of(sources_, &Source::used_with_gradients);
  Listing lost;
  std::int64_t lost_elements = 0;
  std::int64_t used_elements = 0;
  std::int64_t unused_elements = 0;
  for (const Source& source : sources_) {
    if (source.registered) {
      (source.used ? used_elements : unused_elements) += source.trainable_elements;
    } else if (source.used && !source.is_data && source.used_with_gradients == ran_with_gradients) {
      lost.add(source.name);
      lost_elements += source.trainable_elements;
    }
  }
  // Shards that were gathered before the probe, or through pointers, look unused, and their copies look lost.
  const bool may_be_gathered = unused_elements > 0 && lost_elements >= unused_elements;
  if (lost.count() == 0 || (may_be_gathered && used_elements == 0)) return {};
  return {{.status = may_be_gathered ? Status::warn : Status::fail,
           .what = fmt::format("the forward pass uses weights that need gradients but are missing from parameters(): "
                               "{}, {}",
                               plural(lost.count(), "tensor"), plural(lost_elements, "element")),
           .got = lost.text(),
           .fix = "add them with register_module() or register_parameter(), or list their module in the Model; freeze "
                  "those that should not train; show an input with check.expect()"}};
}

}  // namespace apex_hooks
