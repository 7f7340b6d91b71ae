// What ranks say once, when they have finished: the makings of the summary.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "distributed/steps/sample.h"

namespace apex_hooks {

struct Farewell {
  struct Pause {
    double seconds = 0;  // the longest of any rank
    WideCount flops = 0;
  };
  struct Peak {
    std::int64_t bytes = 0;
    int rank = 0;
  };
  struct Rank {
    int rank = 0;
    std::int64_t steps = 0;
    double seconds = 0;
    double waiting = 0;
    WideCount model_flops = 0;
  };

  Sample totals;  // every step of each rank, joined only now so that jitter between ranks does not add up
  double wall_seconds = 0;
  std::map<std::string, Pause> pauses = {};
  Peak host_memory = {};
  Peak device_memory = {};
  WorkByModule modules = {};
  std::map<std::string, std::int64_t> expert_tokens = {};
  std::vector<Rank> busiest = {};
  std::map<std::string, std::int64_t> uncounted = {};
  std::int64_t unread_masks = 0;

  void join(const Farewell& others);
};

}  // namespace apex_hooks
