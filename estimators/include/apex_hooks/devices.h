// Published figures for GPUs.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include <apex_hooks/counts.h>

namespace apex_hooks {

struct DeviceSpec {
  std::string_view name;  ///< as the driver gives it
  Peaks peaks;
  double memory_bytes;
};

/// By whole name, never by a part of one: an L40 is not an L4.
std::optional<DeviceSpec> find_device(std::string_view name);

std::span<const DeviceSpec> known_devices();

}  // namespace apex_hooks
