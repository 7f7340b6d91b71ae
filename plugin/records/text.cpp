#include "plugin/records/text.h"

#include <algorithm>

#include <boost/algorithm/string/split.hpp>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace apex_hooks {
namespace {

// Nearly every name is, and the names of phases and metrics are written on every step.
bool is_plain(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; });
}

}  // namespace

std::string json_string(std::string_view text) {
  if (is_plain(text)) return std::string(1, '"').append(text) + '"';
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string valid_utf8(std::string_view text) {
  return is_plain(text) ? std::string(text) : nlohmann::json::parse(json_string(text)).get<std::string>();
}

std::string printable(std::string_view text) {
  const std::string valid = valid_utf8(text);
  std::string shown;
  for (std::size_t i = 0; i < valid.size(); ++i) {
    const auto byte = [&] { return static_cast<unsigned char>(valid[i]); };
    const bool c1_control = byte() == 0xC2 && static_cast<unsigned char>(valid[i + 1]) < 0xA0;  // U+0080 to U+009F
    if (c1_control) ++i;
    if (c1_control || byte() < 0x20 || byte() == 0x7F) {
      shown += fmt::format("\\x{:02x}", byte());
    } else {
      shown += valid[i];
    }
  }
  return shown;
}

std::vector<std::string> printable_lines(std::string_view message) {
  std::vector<std::string> lines;
  if (message.ends_with('\n')) message.remove_suffix(1);
  boost::split(lines, message, [](char c) { return c == '\n'; });
  for (std::string& line : lines) line = printable(line);
  return lines;
}

}  // namespace apex_hooks
