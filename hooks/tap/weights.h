// Which weight a tensor is, or is a view or a copy of.
//
// A weight is a range of bytes in a storage. Storages are held weakly: their memory is freed as usual, but their
// address cannot be given to another storage, so nothing inherits an identity by chance.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include <c10/core/StorageImpl.h>
#include <c10/util/flat_hash_map.h>

#include "hooks/tap/entry.h"

namespace at {
class Tensor;
}

namespace apex_hooks::tap {

/// Where a tensor begins.
struct Place {
  const c10::StorageImpl* storage = nullptr;
  std::int64_t offset = 0;  // in bytes

  bool operator==(const Place&) const = default;
};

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
  /// By its storage.
  WeightId find(const at::Tensor& tensor);

  /// Through the autograd graph, for a tensor that was made from one weight and nothing else, as a gathered one is.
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

  [[gnu::noinline]] WeightId ask_registry(Place place);

  ska::flat_hash_map<Place, Answer, PlaceHash> answers_;
  ska::flat_hash_map<const c10::StorageImpl*, Conversion> conversions_;
  std::size_t sweep_conversions_at_ = 0;
};

}  // namespace apex_hooks::tap
