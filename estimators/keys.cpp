#include "estimators/keys.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <ranges>

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <yaml-cpp/yaml.h>

#include "common/names.h"
#include "estimators/config_file.h"

namespace apex_hooks {
namespace {

using nlohmann::json;

std::optional<double> to_number(const json& value) {
  if (value.is_number()) return value.get<double>();
  if (!value.is_string()) return std::nullopt;
  std::string digits = value.get<std::string>();
  std::erase(digits, '_');  // YAML allows 151_643 and +1
  const char* end = digits.data() + digits.size();
  double number = 0;
  const auto [stop, error] = std::from_chars(digits.data() + (digits.starts_with('+') ? 1 : 0), end, number);
  return error == std::errc() && stop == end && std::isfinite(number) ? std::optional(number) : std::nullopt;
}

std::optional<bool> to_flag(const json& value) {
  if (value.is_boolean()) return value.get<bool>();
  if (const auto number = to_number(value); number == 0.0 || number == 1.0) return number == 1.0;
  bool flag = false;
  if (value.is_string() && YAML::convert<bool>::decode(YAML::Node(value.get<std::string>()), flag)) return flag;
  return std::nullopt;
}

}  // namespace

std::string shown(const json& value) {
  constexpr std::size_t kLongest = 60;
  const std::string text = value.is_string() && to_number(value)
                               ? value.get<std::string>()
                               : value.dump(-1, ' ', /*ensure_ascii=*/true, json::error_handler_t::replace);
  return text.size() > kLongest ? text.substr(0, kLongest) + "..." : text;
}

std::string lowercase(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return text;
}

Keys::Keys(std::string file, const json& map, std::string prefix)
    : file_(std::move(file)), map_(&map), prefix_(std::move(prefix)) {
  if (map.is_null()) apex_hooks::refuse(file_, "it is empty");
  if (!map.is_object()) apex_hooks::refuse(file_, "expected keys with values, and found " + shown(map));
}

const json* Keys::find(std::string_view key) const {
  const auto found = map_->find(key);
  return found == map_->end() ? nullptr : &*found;
}

const json* Keys::ask(std::string_view key) {
  asked_.emplace(key);
  return is_null(key) ? nullptr : find(key);
}

Keys Keys::section(std::string_view key) {
  static const json kEmpty = json::object();
  const json* value = ask(key);
  if (value != nullptr && !value->is_object()) refuse(key, "expected a section with keys of its own");
  Keys section(file_, value != nullptr ? *value : kEmpty, fmt::format("{}{}.", prefix_, key));
  section.sizes_ = sizes_;
  return section;
}

std::int64_t Keys::to_size(std::string_view key, const json& value, Range range) const {
  const std::optional<double> number = to_number(value);
  if (!number || *number != std::floor(*number) || *number < static_cast<double>(range.least) ||
      *number > static_cast<double>(range.most)) {
    refuse(key, fmt::format("expected a whole number from {} to {}", range.least, with_commas(range.most)));
  }
  return static_cast<std::int64_t>(*number);
}

std::optional<std::int64_t> Keys::size(std::string_view key, Range range) {
  const json* value = ask(key);
  if (value == nullptr) return std::nullopt;
  return sizes_->emplace(to_size(key, *value, range), prefix_ + std::string(key)).first->first;
}

std::int64_t Keys::required_size(std::string_view key, Range range) {
  const auto value = size(key, range);
  if (!value) refuse(key, "the counts depend on it");
  return *value;
}

std::optional<double> Keys::number(std::string_view key) {
  const json* value = ask(key);
  if (value == nullptr) return std::nullopt;
  const auto number = to_number(*value);
  if (!number || *number < 0) refuse(key, "expected a number that is not negative");
  return number;
}

std::optional<bool> Keys::flag(std::string_view key) {
  const json* value = ask(key);
  if (value == nullptr) return std::nullopt;
  const auto flag = to_flag(*value);
  if (!flag) refuse(key, "expected true or false");
  return flag;
}

std::optional<std::string> Keys::text(std::string_view key) {
  const json* value = ask(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_string()) refuse(key, "expected a name");
  return value->get<std::string>();
}

std::optional<std::vector<std::string>> Keys::texts(std::string_view key) {
  const json* value = ask(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_array() || !std::ranges::all_of(*value, &json::is_string)) {
    refuse(key, "expected a list of names");
  }
  return value->get<std::vector<std::string>>();
}

std::set<std::int64_t> Keys::indices(std::string_view key) {
  std::set<std::int64_t> indices;
  if (const json* value = ask(key)) {
    if (!value->is_array()) refuse(key, "expected a list of numbers");
    for (const json& item : *value) indices.insert(to_size(key, item, kMayBeZero));
  }
  return indices;
}

bool Keys::is_null(std::string_view key) const { return find(key) != nullptr && find(key)->is_null(); }

bool Keys::is_set(std::string_view key) const {
  const json* value = find(key);
  return value != nullptr && !value->empty() && to_flag(*value) != false;
}

bool Keys::is_section(std::string_view key) const { return find(key) != nullptr && find(key)->is_object(); }

std::vector<std::string> Keys::given() const {
  std::vector<std::string> keys;
  for (const auto& item : map_->items()) keys.push_back(item.key());
  return keys;
}

void Keys::refuse(std::string_view key, std::string_view problem) const {
  const std::string name = prefix_ + std::string(key);
  const std::string quoted = shown(name);
  const json* value = find(key);
  apex_hooks::refuse(file_, fmt::format("{} is {}; {}", quoted == '"' + name + '"' ? name : quoted,
                                        value != nullptr ? shown(*value) : "missing", problem));
}

void Keys::refuse_largest(std::string_view problem) const {
  std::string message(problem);
  for (const auto& [size, key] : *sizes_ | std::views::take(4)) message += fmt::format("; {} is {}", key, size);
  apex_hooks::refuse(file_, message);
}

void Keys::require_multiple(std::string_view whole_key, std::int64_t whole, std::string_view part_key,
                            std::int64_t part) const {
  if (whole % part != 0) refuse(whole_key, fmt::format("{} is not a multiple of {} ({})", whole, part_key, part));
}

}  // namespace apex_hooks
