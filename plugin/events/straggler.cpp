#include <algorithm>

#include <fmt/format.h>

#include "plugin/events/detectors.h"

namespace apex_hooks {
namespace {

constexpr std::int64_t kStepsToConvict = 20;
constexpr int kSamplesToConvict = 3;

// Far enough behind its peers to be no jitter, and by enough of the step to matter.
bool lags(double busy, double others_busy, double step_seconds, std::int64_t steps) {
  const double lag = busy - others_busy;
  return lag > 0.3 * others_busy && lag > 0.1 * step_seconds && lag > 5e-4 * static_cast<double>(steps);
}

}  // namespace

std::optional<int> busiest_rank(const Sample& sample) {
  if (sample.ranks_seeing_waits < sample.ranks || sample.busy.empty()) return std::nullopt;
  return std::ranges::max_element(sample.busy, {}, [](const auto& stage) { return stage.second.most; })->second.rank;
}

std::optional<Sighting> StragglerDetector::see(const Sample& sample) {
  if (sample.ranks_seeing_waits < sample.ranks) return std::nullopt;
  const std::int64_t steps = sample.last_step - sample.first_step + 1;
  std::optional<Sighting> sighting;
  for (const auto& [stage, busy] : sample.busy) {
    if (busy.ranks < 2) continue;
    const double others_busy = (busy.total - busy.most) / (busy.ranks - 1);
    const bool lagging = lags(busy.most, others_busy, sample.seconds, steps);
    Suspect& suspect = suspects_[stage];
    if (!lagging || busy.rank != suspect.rank) suspect.evidence -= 2 * steps;
    if (suspect.evidence <= 0) suspect = {.rank = lagging ? busy.rank : kNoRank};
    if (!lagging || busy.rank != suspect.rank) continue;

    suspect.evidence += steps;
    suspect.samples += 1;
    suspect.busy += busy.most;
    suspect.others_busy += others_busy;
    suspect.seconds += sample.seconds;
    if (suspect.evidence < kStepsToConvict || suspect.samples < kSamplesToConvict || sighting) continue;
    const double per_step = 1e3 / static_cast<double>(suspect.samples * steps);
    sighting = {"straggler", sample.last_step, suspect.rank,
                fmt::format("rank {} works {:.1f} ms a step against its peers' {:.1f} ms, so they wait for {:.0f}% of "
                            "the step",
                            suspect.rank, suspect.busy * per_step, suspect.others_busy * per_step,
                            100 * (suspect.busy - suspect.others_busy) / suspect.seconds)};
    suspect = {};
  }
  return sighting;
}

}  // namespace apex_hooks
