#include "plugin/records/report/html.h"

#include <fmt/ranges.h>

#include "plugin/records/text.h"

namespace apex_hooks::report {

std::string in_markup(std::string_view text) {
  std::string markup;
  for (const char c : fmt::to_string(fmt::join(printable_lines(text), "\n"))) {
    if (std::string_view("&<>\"'").find(c) == std::string_view::npos) {
      markup += c;
    } else {
      markup += fmt::format("&#{};", static_cast<int>(c));
    }
  }
  return markup;
}

}  // namespace apex_hooks::report
