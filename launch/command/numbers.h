// Numbers on their way into and out of `estimate` and `params`.
#pragma once

#include <cstdint>
#include <string>

#include <nlohmann/json_fwd.hpp>

#include <apex_hooks/counts.h>

#include "launch/command/command.h"

namespace apex_hooks::command {

inline constexpr unsigned kHelpWidth = 110;

/// Adds a flag for a whole number from `least` to `most`. A `value` in that range is shown as its default.
void add_count(po::options_description& options, const char* names, std::int64_t& value, const char* help,
               std::int64_t least = 1, std::int64_t most = INT32_MAX);

/// Adds a flag for a finite number above 0. A `value` above 0 is shown as its default.
void add_amount(po::options_description& options, const char* names, double& value, const char* help);

/// "78.64 M", "29.1 B", "2.0 K".
std::string abbreviated(WideCount count);

/// An integer, where `count` is one that 64 bits can hold.
nlohmann::ordered_json json_number(WideCount count);

}  // namespace apex_hooks::command
