// Dotted parameter names, and how names and numbers are shown to people.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace apex_hooks {

/// Shell-style matching of the whole name, byte by byte; `*` also crosses dots.
bool glob_matches(const std::string& glob, const std::string& name);

/// "blocks.0.ffn" for "blocks.0.ffn.weight". A name without a dot is its own module.
std::string_view module_of(std::string_view parameter);

/// "blocks.*.ffn" for "blocks.12.ffn".
std::string family_of(std::string_view name);

/// The `count` names that are the fewest edits from `wanted`, nearest first.
std::vector<std::string> nearest_names(std::string_view wanted, std::vector<std::string> names, std::size_t count = 3);

/// LibTorch's errors go on with a backtrace.
inline std::string_view first_line_of(std::string_view text) { return text.substr(0, text.find('\n')); }

/// "1,234,567", in every locale.
std::string with_commas(std::int64_t number);

/// "1 rank", "1,024 ranks".
std::string plural(std::int64_t count, std::string_view noun);

}  // namespace apex_hooks
