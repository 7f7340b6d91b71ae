#include "distributed/steps/farewell.h"

#include <algorithm>

namespace apex_hooks {

void Farewell::join(const Farewell& others) {
  totals.join(others.totals);
  wall_seconds = std::max(wall_seconds, others.wall_seconds);
  for (const auto& [name, pause] : others.pauses) {
    Pause& ours = pauses[name];
    ours = {std::max(ours.seconds, pause.seconds), ours.flops + pause.flops};
  }
  host_memory = std::ranges::max(host_memory, others.host_memory, {}, &Peak::bytes);
  device_memory = std::ranges::max(device_memory, others.device_memory, {}, &Peak::bytes);
  add_by_key(modules, others.modules);
  add_by_key(expert_tokens, others.expert_tokens);
  add_by_key(uncounted, others.uncounted);
  unread_masks += others.unread_masks;

  constexpr std::size_t kMostRanks = 64;
  busiest.insert(busiest.end(), others.busiest.begin(), others.busiest.end());
  std::ranges::sort(busiest, std::greater{}, [](const Rank& rank) { return rank.seconds - rank.waiting; });
  busiest.resize(std::min(busiest.size(), kMostRanks));
}

}  // namespace apex_hooks
