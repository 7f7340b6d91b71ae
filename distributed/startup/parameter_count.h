// The parameters of a whole job, from its live shards.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "distributed/startup/assembly.h"
#include "distributed/startup/placement.h"

namespace apex_hooks {

using ElementsByModule = std::map<std::string, std::int64_t>;

struct JobParameters {
  struct Held {
    std::int64_t elements = 0;
    std::int64_t bytes = 0;
  };

  ParameterCounts counts;
  std::vector<std::pair<std::string, std::int64_t>> top_modules;
  Held least;  // by any one rank
  Held most;
  Findings findings;  // that make the count wrong

  /// The elements that this rank answered for. All else is the same on every rank.
  ElementsByModule counted_here;
};

/// Collective. Each element is counted by exactly one rank, and one all-reduce adds them up.
JobParameters count_job_parameters(Assembly& assembly, const Placement& placement, const Grid& grid);

/// Collective: every rank's `counted_here` together.
ElementsByModule gather_modules(Assembly& assembly, const ElementsByModule& counted_here);

}  // namespace apex_hooks
