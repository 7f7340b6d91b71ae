#include "common/names.h"

#include <algorithm>
#include <clocale>
#include <numeric>
#include <utility>

#include <fmt/format.h>
#include <fnmatch.h>

namespace apex_hooks {
namespace {

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

bool glob_matches(const std::string& glob, const std::string& name) {
  // fnmatch follows the locale, in which ranks, or a job in Python and the same in C++, may differ.
  static auto* const plain = newlocale(LC_ALL_MASK, "C", nullptr);
  auto* const usual = uselocale(plain);
  const bool matches = fnmatch(glob.c_str(), name.c_str(), 0) == 0;
  uselocale(usual);
  return matches;
}

std::string_view module_of(std::string_view parameter) { return parameter.substr(0, parameter.rfind('.')); }

std::string family_of(std::string_view name) {
  std::string family;
  for (std::size_t start = 0; start <= name.size();) {
    const std::string_view part = name.substr(start, name.find('.', start) - start);
    const bool is_number = !part.empty() && part.find_first_not_of("0123456789") == std::string_view::npos;
    family.append(start == 0 ? "" : ".").append(is_number ? "*" : part);
    start += part.size() + 1;
  }
  return family;
}

std::vector<std::string> nearest_names(std::string_view wanted, std::vector<std::string> names, std::size_t count) {
  std::vector<std::pair<std::size_t, std::string>> ranked;
  ranked.reserve(names.size());
  for (std::string& name : names) ranked.emplace_back(edit_distance(wanted, name), std::move(name));
  std::ranges::sort(ranked);
  ranked.erase(std::ranges::unique(ranked).begin(), ranked.end());
  names.resize(std::min(count, ranked.size()));
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = std::move(ranked[i].second);
  return names;
}

std::string with_commas(std::int64_t number) {
  std::string digits = fmt::to_string(number);
  const std::size_t sign = number < 0 ? 1 : 0;
  for (std::size_t end = digits.size(); end > sign + 3; end -= 3) digits.insert(end - 3, 1, ',');
  return digits;
}

std::string plural(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", with_commas(count), noun, count == 1 ? "" : "s");
}

}  // namespace apex_hooks
