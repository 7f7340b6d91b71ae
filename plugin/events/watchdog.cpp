#include "plugin/events/watchdog.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "common/clock.h"

namespace apex_hooks {

std::jthread start_watchdog(double timeout_seconds, std::function<std::uint64_t()> progress,
                            std::function<void()> report) {
  return std::jthread([=, progress = std::move(progress), report = std::move(report)](const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex);
    const std::chrono::duration<double> interval(std::min(timeout_seconds / 8, 5.0));
    std::uint64_t seen = progress();
    double since = now();
    bool reported = false;
    while (!stopped.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); })) {
      if (const std::uint64_t latest = progress(); latest != seen) {
        seen = latest;
        since = now();
        reported = false;
      } else if (!reported && now() - since >= timeout_seconds) {
        reported = true;
        report();
      }
    }
  });
}

}  // namespace apex_hooks
