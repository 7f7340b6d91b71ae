#pragma once

#include <cstdint>
#include <deque>

#include "distributed/steps/sample.h"

namespace apex_hooks {

/// One source's samples that wait to be merged or sent, oldest first. Its memory is bounded: past the limit,
/// neighbours become one sample, which keeps every total.
class Backlog {
 public:
  static constexpr std::size_t kLimit = 16384;

  explicit Backlog(std::size_t limit = kLimit) : limit_(limit) {}

  void push(Sample&& sample);

  bool empty() const { return samples_.empty(); }
  std::size_t size() const { return samples_.size(); }
  std::int64_t last_step() const { return samples_.back().last_step; }

  /// The last step of the sample that holds `step`, which is at most last_step().
  std::int64_t end_of(std::int64_t step) const;

  /// Makes one sample of those up to `step`, of which there is at least one. It stays the oldest until pop().
  Sample& gather_through(std::int64_t step);
  void pop() { samples_.pop_front(); }

 private:
  void coarsen();

  std::size_t limit_;
  std::deque<Sample> samples_;
};

}  // namespace apex_hooks
