// What rank 0 can tell from the whole job's samples. Each detector is shown every sample, in order.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "distributed/steps/sample.h"

namespace apex_hooks {

/// The rank of a sighting that blames nobody.
inline constexpr int kNoRank = -1;

/// The rank that spent the longest not waiting, where every rank's waits are seen.
std::optional<int> busiest_rank(const Sample& sample);

/// In a synchronous job every rank's step is equally long, so ranks are judged by the time that they did not wait,
/// against the other ranks of their pipeline stage.
class StragglerDetector {
 public:
  std::optional<Sighting> see(const Sample& sample);

 private:
  struct Suspect {
    int rank = kNoRank;
    std::int64_t evidence = 0;  // steps in which it lagged, less thrice those in which it did not
    int samples = 0;
    double busy = 0;
    double others_busy = 0;
    double seconds = 0;
  };
  std::map<int, Suspect> suspects_;  // by stage
};

/// A lasting rise in the time that the same work takes, beyond what the job's own past makes likely.
class SlowdownDetector {
 public:
  std::optional<Sighting> see(const Sample& sample);

 private:
  struct Block {
    std::int64_t first_step = 0;
    std::int64_t steps = 0;
    double seconds = 0;
    std::vector<double> costs = {};   // seconds for each unit of work
    std::map<int, int> busiest = {};  // how often each rank was
    double cost = 0;                  // their median, once the block is full
  };

  std::optional<Sighting> judge();

  Block open_;
  std::deque<Block> slow_;
  std::deque<double> past_;
};

/// Replicas whose bytes differ.
std::optional<Sighting> find_divergence(const Sample& sample);

}  // namespace apex_hooks
