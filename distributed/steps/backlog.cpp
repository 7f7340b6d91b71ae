#include "distributed/steps/backlog.h"

#include <algorithm>

namespace apex_hooks {

void Backlog::push(Sample&& sample) {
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

Sample& Backlog::gather_through(std::int64_t step) {
  while (samples_.front().last_step < step && samples_.size() > 1 && samples_[1].last_step <= step) {
    samples_[0].append(samples_[1]);
    samples_[1] = std::move(samples_[0]);
    pop();
  }
  return samples_.front();
}

}  // namespace apex_hooks
