// Figures as people read them, in every locale. What is unknown is shown as "-".
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace apex_hooks {

/// "9.8%".
std::string percent(std::optional<double> fraction, int decimals = 1);

/// "850 us", "41.2 s", "3 min 20 s", "26 h 05 min".
std::string duration(double seconds);

/// Three digits and a prefix: "10.8 GFLOP/s", or "10.8G" without a unit.
std::string scaled(std::optional<double> amount, std::string_view unit = "");

/// "2,498", "12.5".
std::string rate(std::optional<double> per_second);

/// "3.22 MiB".
std::string byte_size(std::int64_t bytes);

}  // namespace apex_hooks
