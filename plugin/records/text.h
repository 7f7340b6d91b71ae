// Text that came from the job, made safe for where it is going.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace apex_hooks {

/// Quoted and escaped. Bytes that are not UTF-8 become U+FFFD.
std::string json_string(std::string_view text);

/// Bytes that are not UTF-8 become U+FFFD.
std::string valid_utf8(std::string_view text);

/// For a terminal: valid UTF-8 on one line, with control characters spelled out, as in "\x1b".
std::string printable(std::string_view text);

/// Each line of a message, printable.
std::vector<std::string> printable_lines(std::string_view message);

}  // namespace apex_hooks
