// What rank 0 can tell from the whole job's samples. Each detector is shown every sample, in order.
#pragma once

#include <cstdint>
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
    std::int64_t evidence = 0;  // steps in which it lagged, less twice those in which it did not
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
  struct Stretch {
    std::int64_t first_step = 0;
    std::int64_t steps = 0;
    double seconds = 0;
    double lost = 0;                  // the part of `seconds` that the usual pace would have saved
    std::vector<double> costs = {};   // seconds for each unit of work
    std::map<int, int> busiest = {};  // how often each rank was
  };

  std::optional<Sighting> judge(const Stretch& block);
  void take_as_usual();

  bool by_flops_ = false;
  Stretch block_;             // a few steps, whose median cost stands for them
  Stretch slow_;              // the slow blocks in a row so far
  std::vector<double> past_;  // the costs of earlier blocks
};

/// Replicas whose bytes differ.
std::optional<Sighting> find_divergence(const Sample& sample);

}  // namespace apex_hooks
