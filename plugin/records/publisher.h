// Hands records to every sink, off the training thread.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include <apex_hooks/records.h>

namespace apex_hooks {

class Lanes;

struct SinkOptions {
  bool log = true;
  std::string log_path = {};  // empty: a new timestamped file in the working directory
  bool console = true;
  std::string tensorboard = {};
  std::string prometheus = {};
  std::vector<RecordCallback> callbacks = {};
};

class Publisher {
 public:
  /// Opens every sink. Throws CheckError, naming the path and the cause, if one cannot be written.
  explicit Publisher(const SinkOptions& options);

  /// Does not wait for a sink that is stuck: call flush() first.
  ~Publisher();

  /// From any thread. Never waits and never throws. Sinks see it within 500 ms.
  void publish(Record&& record);
  void publish(const Record& record) { publish(Record(record)); }

  /// Waits until every sink has taken what was published, or has made no progress for `patience`.
  void flush(std::chrono::duration<double> patience);

  /// Empty without a log.
  const std::string& log_path() const { return log_path_; }

 private:
  /// In the child of a fork, which has none of the threads, every call does nothing.
  bool forked() const;

  std::string log_path_;
  unsigned forks_;
  std::unique_ptr<Lanes> lanes_;
};

}  // namespace apex_hooks
