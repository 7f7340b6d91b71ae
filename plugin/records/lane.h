// One sink, the thread that feeds it, and the records that wait for it.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "plugin/records/sinks/sink.h"

namespace apex_hooks {

/// A thread that takes none of the job's signals. A closed pipe gives it EPIPE, and does not end the process.
std::thread background_thread(const char* name, std::function<void()> work);

/// Queues a record in bounded memory: once 65,536 wait, steps are merged. False if it was not kept as it came.
bool enqueue(std::vector<Record>& queue, Record&& record);

class Lane {
 public:
  using Seconds = std::chrono::duration<double>;

  /// `name` is the sink's in a warning: "the log".
  Lane(std::string name, std::unique_ptr<Sink> sink);

  static constexpr Seconds kClosingTime{1};

  /// A sink that is stuck for kClosingTime is left behind, and is given no further record.
  ~Lane();

  void post(const std::vector<Record>& records);

  /// Until the sink has taken what was posted, or has spent `patience` on one record.
  /// A sink that is merely slow is given the steps that remain after `patience` as one record.
  void drain(Seconds patience);

  /// What went wrong with the sink, such as spending `patience` on one record. Returned once in the lane's life.
  std::optional<std::string> take_warning(Seconds patience);

 private:
  struct State;
  std::shared_ptr<State> state_;  // shared with the thread, which may outlive the lane
  std::thread thread_;
};

}  // namespace apex_hooks
