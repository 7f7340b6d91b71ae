#include "launch/command/numbers.h"

#include <array>
#include <cmath>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "common/names.h"

namespace apex_hooks::command {
namespace {

template <class Number>
void add_checked(po::options_description& options, const char* names, Number& value, const char* help,
                 const std::string& expected, auto is_valid) {
  const std::string_view all = names;
  auto* semantic = po::value(&value)->value_name(std::is_integral_v<Number> ? "N" : "X");
  if (is_valid(value)) semantic->default_value(value, fmt::to_string(value));
  semantic->notifier([=, flag = all.substr(0, all.find(','))](Number given) {
    if (!is_valid(given)) throw UsageError(fmt::format("--{} is {}; expected {}", flag, given, expected));
  });
  options.add_options()(names, semantic, help);
}

}  // namespace

void add_count(po::options_description& options, const char* names, std::int64_t& value, const char* help,
               std::int64_t least, std::int64_t most) {
  add_checked(options, names, value, help, fmt::format("a whole number from {} to {}", least, with_commas(most)),
              [=](std::int64_t given) { return given >= least && given <= most; });
}

void add_amount(po::options_description& options, const char* names, double& value, const char* help) {
  add_checked(options, names, value, help, "a number above 0",
              [](double given) { return given > 0 && std::isfinite(given); });
}

std::string abbreviated(WideCount count) {
  constexpr std::array<std::string_view, 7> kSuffixes = {"", " K", " M", " B", " T", " P", " E"};
  std::size_t power = 0;
  double unit = 1;
  for (; power + 1 < kSuffixes.size() && count >= unit * 1000; ++power) unit *= 1000;
  std::string digits = fmt::format("{:.2f}", static_cast<double>(count) / unit);  // a double rounds as Python's does
  if (digits.ends_with('0')) digits.pop_back();
  return digits + std::string(kSuffixes[power]);
}

nlohmann::ordered_json json_number(WideCount count) {
  if (count < 0x1p64L && count == std::floor(count)) return static_cast<std::uint64_t>(count);
  return static_cast<double>(count);
}

}  // namespace apex_hooks::command
