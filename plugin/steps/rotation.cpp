#include "plugin/steps/rotation.h"

#include <algorithm>
#include <numbers>
#include <numeric>

#include "distributed/startup/combine.h"

namespace apex_hooks {
namespace {

constexpr std::int64_t kBytesAStep = 32 << 10;
constexpr std::int64_t kStepsATurnOnAccelerators = 8;  // a copy to the host costs the same whatever its size
constexpr int kShardsATurn = 32;                       // bounds what rank 0 is sent

std::int64_t divide_up(std::int64_t amount, std::int64_t by) { return (amount + by - 1) / by; }

}  // namespace

Rotation::Rotation(Assembly& assembly, const Placement& placement, const Grid& grid,
                   const std::vector<std::size_t>& readable_bytes, bool on_accelerator) {
  steps_a_turn_ = holds_on_any_rank(assembly, "rotation", on_accelerator) ? kStepsATurnOnAccelerators : 1;

  std::map<std::string, Arc> own;
  using Extents = std::map<std::string, std::pair<std::int64_t, int>>;  // each set's slices and shards
  Extents extents;
  for (ReplicaSet& set : replica_sets(placement, grid)) {
    if (set.tie && grid.size(kPipeline) == 1) continue;
    std::ranges::sort(set.members, {}, [&](std::size_t i) -> const auto& { return placement.placed[i].holding.name; });
    Arc& arc = own[set.id] = {.shard = set.shard};
    for (const std::size_t weight : set.members) {
      arc.slices += divide_up(static_cast<std::int64_t>(readable_bytes[weight]), kBytesAStep * steps_a_turn_);
      arc.weights.emplace_back(arc.slices, Slice{.weight = weight, .bytes = readable_bytes[weight]});
    }
    if (arc.slices > 0) extents[set.id] = {arc.slices, set.shards};
  }
  extents = combine(assembly, "rotation", extents, [](Extents& into, const Extents& more) {
    for (const auto& [id, extent] : more) into[id] = std::max(into[id], extent);
  });

  std::int64_t turns = 0;
  for (const auto& [id, extent] : extents) {
    Arc& arc = arcs_.emplace_back(std::move(own[id]));
    arc.slices = extent.first;
    arc.end = turns += extent.first * divide_up(extent.second, kShardsATurn);
  }
  // Hopping by the golden ratio spreads early turns over all the weights, and drift seldom spares part of a tensor.
  stride_ = std::max<std::int64_t>(1, static_cast<std::int64_t>(static_cast<double>(turns) / std::numbers::phi));
  while (std::gcd(stride_, turns) > 1) ++stride_;
}

std::optional<std::int64_t> Rotation::steps() const {
  return arcs_.empty() ? std::nullopt : std::optional(arcs_.back().end * steps_a_turn_);
}

[[gnu::hot]] std::optional<Rotation::Slice> Rotation::slice_for(std::int64_t step) const {
  if (arcs_.empty() || step % steps_a_turn_ != 0) return std::nullopt;
  const std::int64_t turns = arcs_.back().end;
  const std::int64_t turn = step / steps_a_turn_ % turns * stride_ % turns;
  const Arc& arc = *std::ranges::upper_bound(arcs_, turn, {}, &Arc::end);
  const std::int64_t from_end = arc.end - 1 - turn;
  if (from_end / arc.slices != arc.shard / kShardsATurn) return std::nullopt;

  const std::int64_t index = from_end % arc.slices;
  const auto holder = std::ranges::upper_bound(arc.weights, index, {}, [](const auto& entry) { return entry.first; });
  if (holder == arc.weights.end()) return std::nullopt;
  const auto size = static_cast<std::size_t>(kBytesAStep * steps_a_turn_);
  const auto& [end, whole] = *holder;
  const std::size_t start = static_cast<std::size_t>(end - 1 - index) * size;
  return Slice{whole.weight, start, std::min(size, whole.bytes - start), arc.shard};
}

}  // namespace apex_hooks
