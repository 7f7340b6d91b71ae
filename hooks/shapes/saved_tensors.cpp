#include "hooks/shapes/saved_tensors.h"

#include <utility>

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>

#include "hooks/model/listing.h"
#include "hooks/model/tensors.h"

namespace apex_hooks {
namespace {

constexpr std::int64_t kSmallBufferBytes = 65'536;

bool has_bytes(const at::Tensor& tensor) {
  return storage_of(tensor) && !tensor.is_quantized() && tensor.numel() > 0 && has_values(tensor);
}

/// As bytes, any dtype and any strides can be compared and copied, expanded ones too.
at::Tensor extent_as_bytes(const at::Tensor& tensor) {
  const auto [begin, end] = extent_of(tensor);
  return at::empty({0}, at::device(tensor.device()).dtype(at::kByte)).set_(tensor.storage(), begin, {end - begin}, {1});
}

bool is_same_view(const at::Tensor& left, const at::Tensor& right) {
  return storage_of(left) == storage_of(right) && left.dtype() == right.dtype() && left.sizes() == right.sizes() &&
         left.strides() == right.strides() && left.storage_offset() == right.storage_offset();
}

}  // namespace

void SavedTensors::Saved::copy_bytes() {
  const at::AutoDispatchBelowADInplaceOrView untracked;
  if (!bytes.defined() && has_bytes(alias)) bytes = extent_as_bytes(alias).clone();
}

void SavedTensors::Saved::restore() const {
  if (is_leaf && !tensor.is_leaf() && !tensor.is_view()) tensor.detach_();
  if (tensor.is_leaf() && tensor.requires_grad() != requires_grad) tensor.set_requires_grad(requires_grad);
  if (storage_of(alias) && !is_same_view(tensor, alias)) tensor.set_data(alias);
  if (!bytes.defined() || !has_bytes(alias)) return;
  const at::AutoDispatchBelowADInplaceOrView untracked;
  const at::Tensor now = extent_as_bytes(alias);
  if (!now.equal(bytes)) now.copy_(bytes);  // its memory may be read-only
}

SavedTensors::SavedTensors(const Model& model) {
  std::unordered_set<const c10::TensorImpl*> seen;
  for_each_tensor(model, [&](std::string name, const at::Tensor& tensor, Role role) {
    if (!seen.insert(tensor.unsafeGetTensorImpl()).second) return;
    const c10::VariableVersion& counter = tensor.unsafeGetTensorImpl()->version_counter();
    if (storage_of(tensor)) by_storage_[storage_of(tensor)].push_back(saved_.size());
    saved_.push_back({.name = std::move(name),
                      .role = role,
                      .tensor = tensor,
                      .alias = tensor.tensor_data(),
                      .counter = counter,
                      .version = counter.enabled() ? counter.current_version() : 0,
                      .is_leaf = tensor.is_leaf(),
                      .requires_grad = tensor.requires_grad()});
    if (tensor.is_leaf()) set_gradient_aside(tensor);
    if (role == Role::buffer && has_bytes(tensor)) {
      const auto [begin, end] = extent_of(tensor);
      if (end - begin <= kSmallBufferBytes) saved_.back().copy_bytes();
    }
  });
  for (Saved& saved : saved_) saved.handles = saved.tensor.use_count();
}

void SavedTensors::set_gradient_aside(const at::Tensor& leaf) {
  if (!set_aside_.insert(leaf.unsafeGetTensorImpl()).second) return;
  gradients_.emplace_back(leaf.getIntrusivePtr(), std::exchange(leaf.mutable_grad(), {}));
}

void SavedTensors::before(const OperatorCall& call) {
  for (const Operand& operand : call.operands) {
    const at::Tensor& tensor = operand.tensor;
    // Inputs and other models collect gradients too.
    if (call.direct && tensor.requires_grad() && tensor.is_leaf()) set_gradient_aside(tensor);
    const auto sharing = operand.written ? by_storage_.find(storage_of(tensor)) : by_storage_.end();
    if (sharing == by_storage_.end()) continue;
    const Extent written = extent_of(tensor);
    for (const std::size_t index : sharing->second) {
      const Extent held = extent_of(saved_[index].alias);
      // An empty `out` argument is resized, and then written.
      if (tensor.numel() == 0 || (held.begin < written.end && written.begin < held.end)) saved_[index].copy_bytes();
    }
    written_.insert(sharing->first);
  }
}

Findings SavedTensors::restore() {
  Listing changed;
  Listing dropped;
  for (const Saved& saved : saved_) {
    saved.restore();
    const bool has_new_version = saved.counter.enabled() && saved.counter.current_version() != saved.version;
    const bool is_as_before = saved.bytes.defined() || written_.contains(storage_of(saved.alias)) ||
                              (storage_of(saved.alias) && !has_bytes(saved.alias));
    if (has_new_version && is_as_before) c10::VariableVersion(saved.counter).set_version(saved.version);
    if (has_new_version && !is_as_before) changed.add(saved.name);
    if (saved.role == Role::buffer && saved.tensor.use_count() < saved.handles) dropped.add(saved.name);
  }
  for (auto& [leaf, gradient] : gradients_) {
    if (const auto alive = leaf.lock()) alive->mutable_grad() = std::move(gradient);
  }

  Findings findings;
  if (changed.count() > 0) {
    findings.push_back({.status = Status::warn,
                        .what = "the probe changed tensors that could not be put back",
                        .got = changed.text(),
                        .fix = "change them on the probe's own thread, or restore them in the probe"});
  }
  if (dropped.count() > 0) {
    findings.push_back({.status = Status::warn,
                        .what = "a module assigned a new tensor to a member that held a registered buffer, so neither "
                                "checkpoints nor this check can restore it",
                        .got = dropped.text(),
                        .fix = "update the buffer in place, with copy_() or set_data(), instead of with ="});
  }
  return findings;
}

}  // namespace apex_hooks
