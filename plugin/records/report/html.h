// Markup, kept apart from text by its type, so that no name from a job can become a part of the page.
#pragma once

#include <concepts>
#include <string>
#include <string_view>

#include <fmt/format.h>

namespace apex_hooks::report {

struct Html {
  std::string markup;

  void operator+=(const Html& more) { markup += more.markup; }
  bool empty() const { return markup.empty(); }
};

std::string in_markup(std::string_view text);
inline std::string_view in_markup(const Html& html) { return html.markup; }

template <class Number>
  requires std::is_arithmetic_v<Number>
Number in_markup(Number number) {
  return number;
}

/// Like fmt::format, but each argument that is text is escaped, for an element or a quoted attribute.
template <class... Parts>
Html html(fmt::format_string<decltype(in_markup(std::declval<Parts>()))...> pattern, const Parts&... parts) {
  return {fmt::format(pattern, in_markup(parts)...)};
}

}  // namespace apex_hooks::report
