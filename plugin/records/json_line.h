// A record as a line of the log.
#pragma once

#include <string_view>

#include <fmt/format.h>

#include <apex_hooks/records.h>

namespace apex_hooks {

/// Without the newline. An empty `run_id` is left out.
void append_json_line(fmt::memory_buffer& out, const Record& record, std::string_view run_id);

}  // namespace apex_hooks
