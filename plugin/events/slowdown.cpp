#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "plugin/events/detectors.h"

namespace apex_hooks {
namespace {

constexpr std::int64_t kBlockSteps = 10;
constexpr std::size_t kSlowBlocks = 4;
constexpr std::size_t kFewestPastBlocks = 2;
constexpr std::size_t kMostPastBlocks = 200;
constexpr double kLeastSecondsLost = 0.25;  // where steps take a millisecond, forty slow ones are only a hiccup

template <class Values>
double quantile(Values values, double fraction) {
  const auto nth =
      values.begin() + static_cast<std::ptrdiff_t>(fraction * static_cast<double>(values.size() - 1) + 0.5);
  std::ranges::nth_element(values, nth);
  return *nth;
}

// FLOPs where there are any, so that longer sequences or larger batches are not taken for a slowdown.
double work_in(const Sample& sample) {
  if (sample.flops.model() > 0) return static_cast<double>(sample.flops.model());
  return static_cast<double>(sample.last_step - sample.first_step + 1);
}

}  // namespace

std::optional<Sighting> SlowdownDetector::see(const Sample& sample) {
  if (open_.steps == 0) open_.first_step = sample.first_step;
  open_.steps += sample.last_step - sample.first_step + 1;
  open_.seconds += sample.seconds;
  open_.costs.push_back(sample.seconds / work_in(sample));
  ++open_.busiest[sample.ranks == 1 ? sample.slowest_rank : busiest_rank(sample).value_or(kNoRank)];
  if (open_.steps < kBlockSteps) return std::nullopt;

  open_.cost = quantile(std::exchange(open_.costs, {}), 0.5);
  slow_.push_back(std::exchange(open_, {}));
  return judge();
}

std::optional<Sighting> SlowdownDetector::judge() {
  const auto take_as_usual = [&] {
    for (const Block& block : std::exchange(slow_, {})) past_.push_back(block.cost);
    while (past_.size() > kMostPastBlocks) past_.pop_front();
  };
  const double cost = slow_.back().cost;
  if (past_.size() < kFewestPastBlocks || cost < std::max(1.25 * quantile(past_, 0.5), 1.15 * quantile(past_, 0.9))) {
    take_as_usual();
    return std::nullopt;
  }

  const double usual = quantile(past_, 0.5);
  double seconds = 0;
  double lost = 0;
  int samples = 0;
  std::map<int, int> busiest;
  for (const Block& block : slow_) {
    seconds += block.seconds;
    lost += block.seconds * (1 - (usual / block.cost));
    add_by_key(busiest, block.busiest);
  }
  if (slow_.size() < kSlowBlocks || lost < kLeastSecondsLost) return std::nullopt;

  for (const auto& [rank, times] : busiest) samples += times;
  const auto [suspect, times] = *std::ranges::max_element(busiest, {}, [](const auto& entry) { return entry.second; });
  const int rank = times * 10 >= samples * 9 ? suspect : kNoRank;
  Sighting sighting{"slowdown", slow_.back().first_step + slow_.back().steps - 1, rank,
                    fmt::format("throughput has been {:.0f}% below its usual since about step {}", 100 * lost / seconds,
                                slow_.front().first_step)};
  past_.clear();  // the slower pace is what a further fall is measured from
  take_as_usual();
  return sighting;
}

}  // namespace apex_hooks
