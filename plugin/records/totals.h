// Figures that follow from the records.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <apex_hooks/records.h>

namespace apex_hooks {

/// Stops at the ends of the range, since the counts may come from any file.
std::int64_t saturating_sum(std::int64_t a, std::int64_t b);

/// Makes `steps` also cover those of `later`. No total is lost.
void extend(StepRecord& steps, const StepRecord& later);

struct Share {
  std::string name;
  double fraction = 0;
};

/// Compute, waiting where it is seen, then each phase. Empty if no time was booked.
std::vector<Share> shares_of(const TimeSplit& time);

/// Numbered siblings added up, as "blocks.*.ffn", with the most FLOPs first, and then the most parameters.
std::vector<ModuleRecord> fold_siblings(const std::vector<ModuleRecord>& modules);

}  // namespace apex_hooks
