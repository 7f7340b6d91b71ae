#include "distributed/steps/backlog.h"

#include <algorithm>

namespace apex_hooks {

void Backlog::push(Sample sample) {
  samples_.push_back(std::move(sample));
  if (samples_.size() > limit_) coarsen();
}

// Blocks of steps are cut at powers of two, so that two sources that coarsen on their own still share boundaries.
void Backlog::coarsen() {
  for (int shift = 1; samples_.size() > std::max<std::size_t>(limit_ * 3 / 4, 2); ++shift) {
    std::deque<Sample> coarse;
    for (; !samples_.empty(); samples_.pop_front()) {
      Sample& sample = samples_.front();
      if (!coarse.empty() && (coarse.back().last_step >> shift) == (sample.last_step >> shift)) {
        coarse.back().append(sample);
        coarse.back().imprints = {};  // the one part that grows with the steps
      } else {
        coarse.push_back(std::move(sample));
      }
    }
    samples_ = std::move(coarse);
  }
}

std::int64_t Backlog::end_of(std::int64_t step) const {
  if (samples_.front().last_step >= step) return samples_.front().last_step;
  return std::ranges::lower_bound(samples_, step, {}, &Sample::last_step)->last_step;
}

Sample Backlog::pop_through(std::int64_t step) {
  Sample sample = std::move(samples_.front());
  for (samples_.pop_front(); !empty() && samples_.front().last_step <= step; samples_.pop_front()) {
    sample.append(samples_.front());
  }
  return sample;
}

}  // namespace apex_hooks
