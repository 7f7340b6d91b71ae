// Latency and bandwidth between the hosts of a job.
#pragma once

#include <string>
#include <vector>

#include "distributed/startup/assembly.h"

namespace apex_hooks {

struct Link {
  std::string from;
  std::string to;
  double latency = 0;  // one way, in seconds
  double bytes_per_second = 0;
};

/// Collective. In round k each host measures the one 2^k places after it, so N hosts take log2(N) rounds.
std::vector<Link> measure_links(Assembly& assembly);

/// A host is slow if even its best link is far worse than the usual host's best.
Findings find_slow_hosts(const std::vector<Link>& links);

/// The median figures, in a line.
std::string describe(const std::vector<Link>& links);

}  // namespace apex_hooks
