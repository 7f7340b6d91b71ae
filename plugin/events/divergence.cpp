#include <algorithm>

#include <fmt/format.h>

#include "plugin/events/detectors.h"

namespace apex_hooks {

std::optional<Sighting> find_divergence(const Sample& sample) {
  const auto slice = [](const Imprint& imprint) { return std::pair(imprint.step, imprint.shard); };
  // Equal imprints were merged on the way, so two of one slice differ.
  const auto first = std::ranges::adjacent_find(sample.imprints, {}, slice);
  if (first == sample.imprints.end()) return std::nullopt;

  const auto variants = std::ranges::equal_range(sample.imprints, slice(*first), {}, slice);
  const auto [odd, usual] =
      std::ranges::minmax(variants, {}, [](const Imprint& imprint) { return std::pair(imprint.ranks, -imprint.rank); });
  const auto with_others = [](const Imprint& imprint) {
    return imprint.ranks == 1 ? fmt::format("rank {}", imprint.rank)
                              : fmt::format("rank {} and {} more", imprint.rank, imprint.ranks - 1);
  };
  return Sighting{"divergence", odd.step, odd.rank,
                  fmt::format("{} on {} has drifted from its replica on {}: check that its gradient is reduced, and "
                              "that no rank skips an update or a call of step()",
                              odd.tensor, with_others(odd), with_others(usual))};
}

}  // namespace apex_hooks
