// Checks that a layout's declarations fit the model. Both are collective, and give every rank the same findings.
#pragma once

#include "distributed/startup/assembly.h"
#include "distributed/startup/placement.h"

namespace apex_hooks {

/// A glob that matches nothing on any rank is a slip, and would leave the count wrong.
Findings find_unmatched_globs(Assembly& assembly, const Placement& placement, const Declarations& declarations);

/// Shards that are all the same are probably replicas, and are then counted too often.
Findings find_identical_shards(Assembly& assembly, const Placement& placement, const Grid& grid);

}  // namespace apex_hooks
