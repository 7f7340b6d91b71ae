// A thread for each sink. Each comes for its records by itself, so publishing seldom wakes anybody.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "plugin/records/sinks/sink.h"

namespace apex_hooks {

struct NamedSink {
  std::string name;  // in a warning: "the log"
  std::unique_ptr<Sink> sink;
};

/// The first thing that goes wrong with a sink becomes an event, which every sink is given.
class Lanes {
 public:
  using Seconds = std::chrono::duration<double>;

  explicit Lanes(std::vector<NamedSink> sinks);

  /// A sink that is stuck for a second is left behind, and is given no further record.
  ~Lanes();

  void publish(Record&& record);

  /// Until each sink has taken what was published, or has spent `patience` on one record.
  /// A sink that is merely slow is given the steps that remain after `patience` as one record.
  void flush(Seconds patience);

 private:
  struct State;
  void close();

  std::shared_ptr<State> state_;  // shared with the threads, which may outlive this
  std::vector<std::thread> threads_;
};

}  // namespace apex_hooks
