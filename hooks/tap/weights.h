// Which weight a tensor is, or is a view or a copy of.
//
// A weight is a range of bytes in a storage. Storages are held weakly: their memory is freed as usual, but their
// address cannot be given to another storage, so nothing inherits an identity by chance.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include <ATen/core/TensorBody.h>
#include <c10/core/StorageImpl.h>
#include <c10/util/flat_hash_map.h>

#include "hooks/tap/entry.h"
#include "hooks/tap/sharing.h"

namespace apex_hooks::tap {

/// Where a tensor begins.
struct Place {
  const c10::StorageImpl* storage = nullptr;
  std::int64_t offset = 0;  // in bytes

  bool operator==(const Place&) const = default;
};

inline const c10::StorageImpl* storage_of(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
}

inline Place place_of(const at::Tensor& tensor) {
  if (C10_UNLIKELY(storage_of(tensor) == nullptr || tensor.is_nested())) return {};
  return {storage_of(tensor), tensor.storage_offset() * static_cast<std::int64_t>(tensor.itemsize())};
}

/// Changes whenever a weight is bound or unbound, or a copy is marked. It is odd, so never 0.
[[gnu::visibility("hidden")]] inline constinit std::atomic<std::uint32_t> registry_edition = 1;

struct BoundWeight {
  Place place;
  WeightId id;
};

// Under the lock. A tensor that several meters bind has one id; one that has no elements or no storage has none.
std::optional<BoundWeight> bind_weight(const at::Tensor& tensor);
void unbind_weight(Place place);
void mark_weight_copy(const at::Tensor& copy, WeightId weight);

/// One thread's way to the weights.
class WeightFinder {
 public:
  /// By its storage. Weights mostly come in the order of the last step, which spares a search through cold memory.
  WeightId find(const at::Tensor& tensor) {
    if (C10_UNLIKELY(answers_.empty())) return search(tensor);
    if (next_ >= answers_.size()) next_ = 0;
    const Answer& guess = answers_[next_];
    const bool holds = guess.place.storage == storage_of(tensor) && guess.place == place_of(tensor) &&
                       guess.checked == registry_edition.load(std::memory_order_relaxed);
    if (C10_UNLIKELY(!holds)) return search(tensor);
    __builtin_prefetch(answers_.data() + ++next_);
    return guess.weight;
  }

  /// Through the autograd graph, for a tensor that was made from one weight: gathered, cast, pruned or normalised.
  WeightId trace(const at::Tensor& tensor);

  /// `target` was filled from `source`, in another type or on another device, as autocast does.
  void saw_conversion(const at::Tensor& target, const at::Tensor& source);

 private:
  struct PlaceHash {
    std::size_t operator()(Place place) const { return reinterpret_cast<std::uintptr_t>(place.storage) + place.offset; }
  };
  struct alignas(kCacheLine / 2) Answer {
    Place place;
    std::uint32_t stamp = 0;    // of its storage's bucket
    std::uint32_t checked = 0;  // the registry's edition when it last named a weight
    WeightId weight = kNoWeight;
  };
  struct Conversion {
    std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> storage;
    WeightId weight = kNoWeight;
  };

  WeightId search(const at::Tensor& tensor);
  [[gnu::cold]] std::size_t ask_registry(Place place);

  std::vector<Answer> answers_;  // in the order of their first use
  std::size_t next_ = 0;         // after the last that named a weight
  ska::flat_hash_map<Place, std::size_t, PlaceHash> indices_;
  ska::flat_hash_map<const c10::StorageImpl*, Conversion> conversions_;
  std::size_t sweep_conversions_at_ = 0;
};

}  // namespace apex_hooks::tap
