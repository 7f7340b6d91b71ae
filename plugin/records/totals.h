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

std::optional<double> samples_per_second(const Throughput& steps);

struct Share {
  std::string name;
  double fraction = 0;
};

/// Compute, waiting where it is seen, then each phase. Empty if no time was booked.
std::vector<Share> shares_of(const TimeSplit& time);

/// At most `rows` rows that add up to `modules`: the most FLOPs first, and then the most parameters.
/// Numbered siblings are added up, as "blocks.*.ffn". If much does not fit, modules are added into their parents.
/// Neither is done where it would leave only a row or two.
std::vector<ModuleRecord> largest_modules(const std::vector<ModuleRecord>& modules, std::size_t rows);

}  // namespace apex_hooks
