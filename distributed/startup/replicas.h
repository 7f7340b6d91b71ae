// What the layout says is the same on several ranks, and whether it is.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "distributed/startup/assembly.h"
#include "distributed/startup/placement.h"

namespace apex_hooks {

/// Holdings that are replicated across the same ranks: those split along the same axes, or the copies of a tie.
struct ReplicaSet {
  std::string id;                         // the same on every rank that has a set of this kind
  int shard = 0;                          // ranks with the same id and shard hold the same bytes
  int shards = 1;                         // how many different values `shard` has across the job
  bool tie = false;                       // names may differ
  std::vector<std::size_t> members = {};  // indices into Placement::placed
};

/// One for every way of splitting that leaves replicas, even if empty, since another rank's may not be.
std::vector<ReplicaSet> replica_sets(const Placement& placement, const Grid& grid);

/// Collective. While all agree, the bytes sent do not depend on the number of tensors.
Findings find_replica_mismatches(Assembly& assembly, const Placement& placement, const Grid& grid);

}  // namespace apex_hooks
