#include <algorithm>
#include <cmath>
#include <utility>

#include <fmt/format.h>

#include "plugin/events/detectors.h"

namespace apex_hooks {
namespace {

constexpr std::int64_t kBlockSteps = 10;
constexpr std::size_t kSlowBlocks = 4;
constexpr std::size_t kFewestPastBlocks = 2;
constexpr std::ptrdiff_t kMostPastBlocks = 200;

std::ptrdiff_t place_of(double fraction, const std::vector<double>& values) {
  return std::lround(fraction * static_cast<double>(values.size() - 1));
}

double quantile(std::vector<double> values, double fraction) {
  const auto nth = values.begin() + place_of(fraction, values);
  std::ranges::nth_element(values, nth);
  return *nth;
}

// Whether `value` is above that quantile, which is much cheaper to tell than the quantile is to find.
bool exceeds(double value, const std::vector<double>& values, double fraction) {
  return std::ranges::count_if(values, [&](double other) { return other < value; }) > place_of(fraction, values);
}

// FLOPs where there are any, so that longer sequences or larger batches are not taken for a slowdown.
double work_in(const Sample& sample) {
  if (sample.flops.model() > 0) return static_cast<double>(sample.flops.model());
  return static_cast<double>(sample.last_step - sample.first_step + 1);
}

// Where steps take milliseconds, forty slow ones are often just another program passing by. A mild fall must last.
bool has_lasted(double seconds, double lost) { return seconds >= 30 || (lost >= 0.25 && lost >= 0.45 * seconds); }

int rank_to_blame(const std::map<int, int>& busiest) {
  int samples = 0;
  for (const auto& [rank, times] : busiest) samples += times;
  const auto [suspect, times] = *std::ranges::max_element(busiest, {}, [](const auto& entry) { return entry.second; });
  return times * 10 >= samples * 9 ? suspect : kNoRank;
}

}  // namespace

std::optional<Sighting> SlowdownDetector::see(const Sample& sample) {
  // Once FLOPs are the unit, a step without any cannot be compared, and nor can the steps before the first with some.
  const bool has_flops = sample.flops.model() > 0;
  if (by_flops_ && !has_flops) return std::nullopt;
  if (has_flops && !by_flops_) {
    *this = {};
    by_flops_ = true;
  }
  if (block_.steps == 0) block_.first_step = sample.first_step;
  block_.steps += sample.last_step - sample.first_step + 1;
  block_.seconds += sample.seconds;
  block_.costs.push_back(sample.seconds / work_in(sample));
  ++block_.busiest[sample.ranks == 1 ? sample.slowest_rank : busiest_rank(sample).value_or(kNoRank)];
  return block_.steps < kBlockSteps ? std::nullopt : judge(std::exchange(block_, {}));
}

void SlowdownDetector::take_as_usual() {
  past_.insert(past_.end(), slow_.costs.begin(), slow_.costs.end());
  past_.erase(past_.begin(), past_.end() - std::min(std::ssize(past_), kMostPastBlocks));
  slow_ = {};
}

std::optional<Sighting> SlowdownDetector::judge(const Stretch& block) {
  const double cost = slow_.costs.emplace_back(quantile(block.costs, 0.5));
  if (past_.size() < kFewestPastBlocks || !exceeds(cost / 1.25, past_, 0.5) || !exceeds(cost / 1.15, past_, 0.9)) {
    take_as_usual();
    return std::nullopt;
  }

  const double usual = quantile(past_, 0.5);
  if (slow_.steps == 0) slow_.first_step = block.first_step;
  slow_.steps += block.steps;
  slow_.seconds += block.seconds;
  slow_.lost += block.seconds * (1 - (usual / cost));
  add_by_key(slow_.busiest, block.busiest);
  if (slow_.costs.size() < kSlowBlocks || !has_lasted(slow_.seconds, slow_.lost)) return std::nullopt;

  Sighting sighting{"slowdown", slow_.first_step + slow_.steps - 1, rank_to_blame(slow_.busiest),
                    fmt::format("throughput has been {:.0f}% below its usual since about step {}",
                                100 * slow_.lost / slow_.seconds, slow_.first_step)};
  past_.clear();  // the slower pace is what a further fall is measured from
  take_as_usual();
  return sighting;
}

}  // namespace apex_hooks
