#include "hooks/step/weight_view.h"

#include <optional>

#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>

#include "hooks/fingerprint.h"

namespace apex_hooks {
namespace {

const c10::StorageImpl* storage_of(const c10::TensorImpl& tensor) {
  return tensor.has_storage() ? tensor.unsafe_storage().unsafeGetStorageImpl() : nullptr;
}

}  // namespace

struct WeightView::Weak {
  c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> tensor;
  const c10::StorageImpl* storage;  // only compared. Null for an emptied placeholder, which is meant to be refilled
  std::optional<std::weak_ptr<const void>> owner;
};

WeightView::WeightView(const at::Tensor& tensor, const std::shared_ptr<const void>& owner) {
  const c10::StorageImpl* storage = tensor.numel() > 0 ? storage_of(*tensor.unsafeGetTensorImpl()) : nullptr;
  weak_ = std::make_shared<Weak>(Weak{decltype(Weak::tensor)(tensor.getIntrusivePtr()), storage,
                                      owner ? std::optional(std::weak_ptr(owner)) : std::nullopt});
  const bool is_readable = storage != nullptr && !tensor.is_meta() && tensor.layout() == at::kStrided &&
                           !tensor.unsafeGetTensorImpl()->is_python_dispatch() && tensor.is_non_overlapping_and_dense();
  if (is_readable) bytes_ = tensor.nbytes();
}

[[gnu::hot]] bool WeightView::was_replaced() const {
  if (weak_->owner && weak_->owner->expired()) return true;
  const auto tensor = weak_->tensor.lock();
  return !tensor || (weak_->storage != nullptr && storage_of(*tensor) != weak_->storage);
}

WeightView::Read WeightView::read(std::size_t start, std::size_t count, std::uint64_t& hash, Readback& readback) const {
  const auto tensor = weak_->tensor.lock();
  if (!tensor || !tensor->has_storage() || tensor->is_meta()) return Read::impossible;
  const c10::Storage& storage = tensor->unsafe_storage();
  start += tensor->storage_offset() * tensor->itemsize();
  if (start + count > storage.nbytes()) return Read::impossible;  // sharded jobs free gathered weights between uses

  const std::byte* data = static_cast<const std::byte*>(storage.data()) + start;
  if (tensor->is_cpu()) {
    hash = fingerprint_bytes({data, count});
    return Read::done;
  }
  readback.start(at::for_blob(const_cast<std::byte*>(data), {static_cast<std::int64_t>(count)})
                     .options(at::TensorOptions(at::kByte).device(tensor->device()))
                     .target_device(tensor->device())
                     .make_tensor());
  return Read::started;
}

}  // namespace apex_hooks
