// Which weight a tensor is, or is a view or a copy of.
//
// A weight is a range of bytes in a storage. Storages are held weakly: their memory is freed as usual, but their
// address cannot be given to another storage, so nothing inherits an identity by chance.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <utility>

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

inline Place place_of(const at::Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  const c10::StorageImpl* storage = impl.unsafe_storage().unsafeGetStorageImpl();
  if (storage == nullptr || impl.is_nested()) return {};
  return {storage, impl.storage_offset() * static_cast<std::int64_t>(impl.itemsize())};
}

// Storages are hashed into buckets. A bucket's stamp is 0 while it is empty, which rules out nearly every activation
// with one load, and otherwise changes with its contents, which tells a thread if an answer it has kept still holds.
inline constexpr int kBucketBits = 14;
inline constinit std::array<Published<std::uint32_t>, 1U << kBucketBits> stamps;

inline std::size_t bucket_of(const c10::StorageImpl* storage) {
  return reinterpret_cast<std::uintptr_t>(storage) * 0x9E3779B97F4A7C15ULL >> (64 - kBucketBits);
}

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
  /// Starts fetching what find() will read, for an operator that has yet to run.
  static void prefetch(const at::Tensor& tensor) {
    __builtin_prefetch(&stamps[bucket_of(tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl())]);
  }

  /// By its storage.
  WeightId find(const at::Tensor& tensor) {
    const c10::StorageImpl* storage = tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
    if (const std::uint32_t stamp = stamps[bucket_of(storage)].get(); stamp != 0) {
      const Place place = place_of(tensor);
      const auto kept = answers_.find(place);
      const WeightId weight =
          kept != answers_.end() && kept->second.stamp == stamp ? kept->second.weight : ask_registry(place);
      if (weight != kNoWeight) return weight;
    }
    return conversions_.empty() ? kNoWeight : converted_from(storage);
  }

  /// Through the autograd graph, for a tensor that was made from one weight: gathered, cast, pruned or normalised.
  WeightId trace(const at::Tensor& tensor);

  /// `target` was filled from `source`, in another type or on another device, as autocast does.
  void saw_conversion(const at::Tensor& target, const at::Tensor& source);

 private:
  struct PlaceHash {
    std::size_t operator()(Place place) const { return reinterpret_cast<std::uintptr_t>(place.storage) + place.offset; }
  };
  struct Answer {
    std::uint32_t stamp = 0;
    WeightId weight = kNoWeight;
  };
  struct Conversion {
    std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> storage;
    WeightId weight = kNoWeight;
  };

  [[gnu::cold]] WeightId ask_registry(Place place);
  WeightId converted_from(const c10::StorageImpl* storage);

  ska::flat_hash_map<Place, Answer, PlaceHash> answers_;
  ska::flat_hash_map<const c10::StorageImpl*, Conversion> conversions_;
  std::size_t sweep_conversions_at_ = 0;
};

}  // namespace apex_hooks::tap
