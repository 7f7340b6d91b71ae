// Typed, checked access to the keys of a config. Every error names the file and the key.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

namespace apex_hooks {

struct Range {
  std::int64_t least = 1;
  std::int64_t most = std::numeric_limits<std::int32_t>::max();
};

inline constexpr Range kMayBeZero{.least = 0};
inline constexpr Range kLayerCount{.most = 65536};

/// A value as an error shows it: quoted, escaped and cut short.
std::string shown(const nlohmann::json& value);

std::string lowercase(std::string text);

/// A view of one map in a config. The getters are empty for a key that is absent or null.
class Keys {
 public:
  Keys(std::string file, const nlohmann::json& map, std::string prefix = "");

  /// Empty if it is absent or null.
  Keys section(std::string_view key);

  std::optional<std::int64_t> size(std::string_view key, Range range = {});
  std::int64_t required_size(std::string_view key, Range range = {});
  std::optional<double> number(std::string_view key);
  std::optional<bool> flag(std::string_view key);
  std::optional<std::string> text(std::string_view key);
  std::optional<std::vector<std::string>> texts(std::string_view key);
  std::set<std::int64_t> indices(std::string_view key);

  /// True for a key that is written as null, which some readers take as "none" and not as "the default".
  bool is_null(std::string_view key) const;
  /// True for any value but null, false, 0 and an empty list or map.
  bool is_set(std::string_view key) const;
  bool is_section(std::string_view key) const;

  std::vector<std::string> given() const;
  const std::set<std::string, std::less<>>& asked() const { return asked_; }

  /// Throws CheckError with "FILE: KEY is VALUE; PROBLEM".
  [[noreturn]] void refuse(std::string_view key, std::string_view problem) const;

  /// For sizes that are each in range and too large together: names the largest that were read, in any section.
  [[noreturn]] void refuse_largest(std::string_view problem) const;

  /// Refuses `whole`, which is read from `whole_key`, unless `part` divides it.
  void require_multiple(std::string_view whole_key, std::int64_t whole, std::string_view part_key,
                        std::int64_t part) const;

 private:
  const nlohmann::json* find(std::string_view key) const;
  const nlohmann::json* ask(std::string_view key);
  std::int64_t to_size(std::string_view key, const nlohmann::json& value, Range range) const;

  std::string file_;
  const nlohmann::json* map_;
  std::string prefix_;
  std::set<std::string, std::less<>> asked_;
  using Sizes = std::set<std::pair<std::int64_t, std::string>, std::greater<>>;
  std::shared_ptr<Sizes> sizes_ = std::make_shared<Sizes>();
};

}  // namespace apex_hooks
