// Reading a config file into one kind of tree, whatever its format, within fixed limits.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

#include <nlohmann/json_fwd.hpp>

namespace apex_hooks {

inline constexpr std::size_t kMaxConfigBytes = 4 << 20;
inline constexpr std::size_t kMaxYamlBytes = 256 << 10;  // its parser needs hundreds of bytes for each one of input
inline constexpr int kMaxConfigDepth = 64;

struct ConfigFile {
  std::string name;
  std::string text;

  explicit ConfigFile(const std::filesystem::path& path);

  nlohmann::json as_json() const;
  /// Scalars stay strings: the key that reads one knows its type.
  nlohmann::json as_yaml() const;
};

/// Throws CheckError with "FILE: PROBLEM".
[[noreturn]] void refuse(const std::string& file, const std::string& problem);

}  // namespace apex_hooks
