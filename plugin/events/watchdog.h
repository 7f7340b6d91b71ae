#pragma once

#include <cstdint>
#include <functional>
#include <thread>

namespace apex_hooks {

/// Calls `report`, on a thread of its own, once for each time that `progress` stays the same for `timeout_seconds`.
std::jthread start_watchdog(double timeout_seconds, std::function<std::uint64_t()> progress,
                            std::function<void()> report);

}  // namespace apex_hooks
