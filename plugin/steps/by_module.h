// The tap's work by weight, in the terms of the summary.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <apex_hooks/records.h>

#include "distributed/startup/placement.h"
#include "distributed/steps/sample.h"
#include "hooks/meter.h"

namespace apex_hooks {

using TokensByExpert = std::map<std::string, std::int64_t>;

WorkByModule work_by_module(const std::vector<WeightWork>& work);

/// What this rank answers for of each routed expert's tokens.
TokensByExpert tokens_by_expert(const std::vector<WeightWork>& work, const Declarations& declarations,
                                const Grid& grid);

/// Of all ranks' tokens together.
std::vector<ExpertRecord> expert_records(const TokensByExpert& tokens);

}  // namespace apex_hooks
