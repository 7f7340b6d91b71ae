#include "hooks/tap/weights.h"

#include <array>
#include <map>
#include <typeinfo>
#include <unordered_map>

#include <ATen/core/Tensor.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include "hooks/tap/audience.h"
#include "hooks/tap/graph.h"

namespace apex_hooks::tap {
namespace {

using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;

struct Region {
  std::int64_t end = 0;
  WeightId weight = kNoWeight;
  int meters = 0;
};
using Regions = std::map<std::int64_t, Region>;  // by their first byte

struct Holdings {
  WeakStorage storage;
  Regions bound = {};
  Regions marked = {};
};

// Storages are hashed into buckets. A bucket's stamp is 0 while it is empty, which rules out nearly every activation
// with one load, and otherwise changes with its contents, which tells a thread if an answer it has kept still holds.
constexpr int kBucketBits = 14;
constinit std::array<Published<std::uint32_t>, 1U << kBucketBits> stamps;

std::size_t bucket_of(const c10::StorageImpl* storage) {
  return reinterpret_cast<std::uintptr_t>(storage) * 0x9E3779B97F4A7C15ULL >> (64 - kBucketBits);
}

// Sweeping when a table has doubled keeps it near the size of what is alive, at a constant cost for each insertion.
std::size_t next_sweep(std::size_t size) { return 2 * size + 16; }

std::int64_t bytes_spanned(const at::Tensor& tensor) {
  std::int64_t elements = 1;
  for (std::int64_t dim = 0; dim < tensor.dim(); ++dim) elements += (tensor.size(dim) - 1) * tensor.stride(dim);
  return elements * tensor.element_size();
}

WeakStorage weak_storage(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->unsafe_storage().getWeakStorageImpl();
}

bool can_be_weight(const at::Tensor& tensor) {
  return tensor.defined() && !tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides() &&
         place_of(tensor).storage != nullptr && tensor.layout() == at::kStrided && tensor.numel() > 0;
}

WeightId weight_at(const Regions& regions, std::int64_t offset) {
  const auto next = regions.upper_bound(offset);
  if (next == regions.begin()) return kNoWeight;
  const Region& region = std::prev(next)->second;
  return offset < region.end ? region.weight : kNoWeight;
}

// The rows that an embedding picks are made from its weight alone too, but they are activations.
bool is_looked_up(const at::Tensor& tensor) {
  for (const Node* node = maker_of(tensor); node->num_outputs() == 1; node = node->next_edge(0).function.get()) {
    if (is_kind(*node, "Embedding")) return true;
  }
  return false;
}

// Pruning multiplies a weight by a mask, spectral norm divides it by a number, and weight norm has an operator.
bool rescales_first_input(const Node& node) {
  return (is_kind(node, "MulBackward0") && !node.next_edge(1).is_valid()) || is_kind(node, "DivBackward0") ||
         is_kind(node, "WeightNorm");
}

const at::Tensor* leaf_of(const Node* node) {
  using torch::autograd::AccumulateGrad;
  if (node == nullptr || node->num_outputs() != 0 || typeid(*node) != typeid(AccumulateGrad)) return nullptr;
  return &static_cast<const AccumulateGrad*>(node)->variable;
}

class Registry {
 public:
  std::size_t size() const { return storages_.size(); }

  WeightId find(Place place) const {
    const auto found = storages_.find(place.storage);
    if (found == storages_.end()) return kNoWeight;
    const WeightId marked = weight_at(found->second.marked, place.offset);
    return marked != kNoWeight ? marked : weight_at(found->second.bound, place.offset);
  }

  Holdings& change(const at::Tensor& tensor) {
    if (storages_.size() >= sweep_at_) sweep();
    const c10::StorageImpl* storage = place_of(tensor).storage;
    const auto [holdings, is_new] = storages_.try_emplace(storage, Holdings{weak_storage(tensor)});
    restamp(storage, is_new ? 1 : 0);
    return holdings->second;
  }

  void unbind(Place place) {
    const auto holdings = storages_.find(place.storage);
    Regions& bound = holdings->second.bound;
    if (--bound[place.offset].meters > 0) return;
    bound.erase(place.offset);
    const bool is_empty = bound.empty() && holdings->second.marked.empty();
    if (is_empty) storages_.erase(holdings);
    restamp(place.storage, is_empty ? -1 : 0);
  }

 private:
  void restamp(const c10::StorageImpl* storage, int added) {
    const std::size_t bucket = bucket_of(storage);
    populations_[bucket] += added;
    const std::uint32_t edition = registry_edition.load(std::memory_order_relaxed) + 2;
    stamps[bucket].set(populations_[bucket] == 0 ? 0 : edition);
    registry_edition.store(edition, std::memory_order_release);
  }

  void sweep() {
    std::erase_if(storages_, [&](const auto& entry) {
      const bool is_dead = entry.second.bound.empty() && entry.second.storage.expired();
      if (is_dead) restamp(entry.first, -1);
      return is_dead;
    });
    sweep_at_ = next_sweep(storages_.size());
  }

  std::unordered_map<const c10::StorageImpl*, Holdings> storages_;
  std::array<int, stamps.size()> populations_ = {};
  std::size_t sweep_at_ = 0;
};

}  // namespace

std::optional<BoundWeight> bind_weight(const at::Tensor& tensor) {
  if (!can_be_weight(tensor)) return std::nullopt;
  const Place place = place_of(tensor);
  Region& region = immortal<Registry>().change(tensor).bound[place.offset];
  if (region.meters++ == 0) region.weight = audience().new_id();
  region.end = std::max(region.end, place.offset + bytes_spanned(tensor));
  return BoundWeight{place, region.weight};
}

void unbind_weight(Place place) { immortal<Registry>().unbind(place); }

void mark_weight_copy(const at::Tensor& copy, WeightId weight) {
  if (!can_be_weight(copy)) return;
  const std::int64_t begin = place_of(copy).offset;
  const std::int64_t end = begin + bytes_spanned(copy);
  Regions& marked = immortal<Registry>().change(copy).marked;
  // A buffer may be filled with one layer after another. Blocks of columns interleave without replacing each other.
  if (copy.is_non_overlapping_and_dense()) marked.erase(marked.lower_bound(begin), marked.lower_bound(end));
  marked[begin] = {.end = end, .weight = weight};
}

[[gnu::hot]] WeightId WeightFinder::search(const at::Tensor& tensor) {
  const std::uint32_t edition = registry_edition.load(std::memory_order_acquire);
  if (const std::uint32_t stamp = stamps[bucket_of(storage_of(tensor))].get(); stamp != 0) {
    const Place place = place_of(tensor);
    const auto kept = indices_.find(place);
    const bool holds = kept != indices_.end() && answers_[kept->second].stamp == stamp;
    const std::size_t index = holds ? kept->second : ask_registry(place);
    if (Answer& answer = answers_[index]; answer.weight != kNoWeight) {
      answer.checked = edition;
      next_ = index + 1;
      return answer.weight;
    }
  }
  if (conversions_.empty()) return kNoWeight;
  const auto conversion = conversions_.find(storage_of(tensor));
  return conversion != conversions_.end() ? conversion->second.weight : kNoWeight;
}

WeightId WeightFinder::trace(const at::Tensor& tensor) {
  constexpr int kLongestChain = 8;  // gather, slice, view, cast, transpose, and some to spare
  const Node* node = maker_of(tensor);
  for (int hops = 0; node != nullptr && node->num_outputs() == 1 && hops < kLongestChain; ++hops) {
    node = node->next_edge(0).function.get();
  }
  if (node != nullptr && node->num_outputs() == 2) {
    const at::Tensor* whole = leaf_of(node->next_edge(0).function.get());
    return whole != nullptr && whole->numel() == tensor.numel() && rescales_first_input(*node) ? find(*whole)
                                                                                               : kNoWeight;
  }
  const at::Tensor* leaf = leaf_of(node);
  const WeightId weight = leaf != nullptr ? find(*leaf) : kNoWeight;
  return weight != kNoWeight && !is_looked_up(tensor) ? weight : kNoWeight;
}

void WeightFinder::saw_conversion(const at::Tensor& target, const at::Tensor& source) {
  if (target.dim() < 2) return;  // a bias
  const WeightId weight = find(source);
  const c10::StorageImpl* storage = place_of(target).storage;
  if (weight == kNoWeight || !can_be_weight(target) || target.nbytes() != storage->nbytes()) {
    conversions_.erase(storage);
    return;
  }
  if (conversions_.size() >= sweep_conversions_at_) {
    for (auto old = conversions_.begin(); old != conversions_.end();) {
      old = old->second.storage->expired() ? conversions_.erase(old) : std::next(old);
    }
    sweep_conversions_at_ = next_sweep(conversions_.size());
  }
  conversions_[storage] = {weak_storage(target), weight};
}

std::size_t WeightFinder::ask_registry(Place place) {
  constexpr std::size_t kSpareAnswers = 1U << 16;  // for the views of flat buffers
  const auto lock = lock_shared_state();
  const auto& registry = immortal<Registry>();
  if (answers_.size() > 4 * registry.size() + kSpareAnswers) {
    answers_.clear();
    indices_.clear();
  }
  if (indices_.count(place) == 0) answers_.emplace_back();
  const std::size_t index = indices_.emplace(place, answers_.size() - 1).first->second;
  answers_[index] =
      Answer{.place = place, .stamp = stamps[bucket_of(place.storage)].get(), .weight = registry.find(place)};
  return index;
}

}  // namespace apex_hooks::tap
