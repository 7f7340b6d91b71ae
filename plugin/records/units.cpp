#include "plugin/records/units.h"

#include <array>
#include <cmath>
#include <span>

#include <fmt/format.h>

#include "common/names.h"

namespace apex_hooks {
namespace {

constexpr const char* kUnknown = "-";

// A damaged log can hold figures that no job has, and that would overflow here.
bool known(std::optional<double> figure) { return figure && std::abs(*figure) < 1e200; }

std::string three_digits(double figure) {
  const double size = std::abs(figure);
  if (size == 0 || size >= 1e4) return fmt::format("{:.3g}", figure);
  if (size >= 99.95) return fmt::format("{:.0f}", figure);
  return fmt::format("{:.{}f}", figure, size >= 9.995 ? 1 : 2);
}

std::string with_prefix(double figure, double base, std::span<const std::string_view> prefixes, std::string_view unit) {
  std::size_t prefix = 0;
  for (; std::abs(figure) >= 999.5 && prefix + 1 < prefixes.size(); ++prefix) figure /= base;
  return fmt::format("{}{}{}{}", three_digits(figure), unit.empty() ? "" : " ", prefixes[prefix], unit);
}

}  // namespace

std::string percent(std::optional<double> fraction, int decimals) {
  if (!known(fraction)) return kUnknown;
  const double figure = 100 * *fraction;
  return std::abs(figure) < 1e6 ? fmt::format("{:.{}f}%", figure, decimals) : three_digits(figure) + '%';
}

std::string duration(double seconds) {
  constexpr std::array<std::string_view, 3> kPrefixes = {"u", "m", ""};
  if (!known(seconds)) return kUnknown;
  if (seconds == 0) return "0 s";
  if (seconds < 120) return with_prefix(seconds * 1e6, 1000, kPrefixes, "s");
  const bool hours = seconds >= 3599.5;
  const double small = std::round(hours ? seconds / 60 : seconds);
  return fmt::format("{:.0f} {} {:02.0f} {}", std::floor(small / 60), hours ? "h" : "min", std::fmod(small, 60),
                     hours ? "min" : "s");
}

std::string scaled(std::optional<double> amount, std::string_view unit) {
  constexpr std::array<std::string_view, 9> kPrefixes = {"", "k", "M", "G", "T", "P", "E", "Z", "Y"};
  return known(amount) ? with_prefix(*amount, 1000, kPrefixes, unit) : kUnknown;
}

std::string rate(std::optional<double> per_second) {
  if (!known(per_second)) return kUnknown;
  return *per_second >= 100 && *per_second < 1e15 ? with_commas(std::llround(*per_second)) : three_digits(*per_second);
}

std::string byte_size(std::int64_t bytes) {
  constexpr std::array<std::string_view, 6> kPrefixes = {"", "Ki", "Mi", "Gi", "Ti", "Pi"};
  return bytes < 1000 ? fmt::format("{} B", bytes) : with_prefix(static_cast<double>(bytes), 1024, kPrefixes, "B");
}

}  // namespace apex_hooks
