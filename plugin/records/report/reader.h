// Reads a log back into records, a line at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <istream>
#include <string>
#include <string_view>

#include <apex_hooks/records.h>

namespace apex_hooks::report {

inline constexpr std::size_t kLongestLine = std::size_t{64} << 20;

/// The lines that were not records.
struct Skipped {
  std::int64_t lines = 0;  ///< without half a line at the very end: the job may be writing it
  std::string first;       ///< "line 7: `loss` has a value that it cannot have"
};

/// `run_id` is empty where the line has none.
using RecordVisitor = std::function<void(Record&& record, std::string_view run_id)>;

/// A missing field keeps its default, and unknown fields and types of record are ignored.
/// Throws std::runtime_error for a newer schema, a line longer than kLongestLine, or a failure to read.
Skipped read_records(std::istream& log, const RecordVisitor& visit);

}  // namespace apex_hooks::report
