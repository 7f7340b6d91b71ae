// How the tap's threads share state. Operators take no lock, except to fill a cache of their own thread.
#pragma once

#include <atomic>
#include <cstddef>
#include <mutex>

namespace apex_hooks::tap {

inline constexpr std::size_t kCacheLine = 64;

/// Locks all that the tap's threads share. A forked child finds it unlocked.
[[nodiscard]] std::unique_lock<std::mutex> lock_shared_state();

/// The process's one T. It is never destroyed, since threads may run operators while the process exits.
template <class T>
T& immortal() {
  static T& instance = *new T;
  return instance;
}

/// A value that one thread writes and any may read. With a single writer, adding needs no locked instruction.
template <class T>
class Published {
 public:
  T get() const { return value_.load(std::memory_order_relaxed); }
  void set(T value) { value_.store(value, std::memory_order_relaxed); }
  void add(T amount) { set(get() + amount); }

 private:
  std::atomic<T> value_{};
};

}  // namespace apex_hooks::tap
