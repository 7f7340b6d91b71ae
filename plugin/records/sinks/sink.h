// Where records go. Each sink has a thread to itself, so it may block, and it may throw.
#pragma once

#include <memory>
#include <string>

#include <apex_hooks/records.h>

namespace apex_hooks {

/// The first exception from a sink becomes the job's one warning about it. The sink is still given what follows.
class Sink {
 public:
  virtual ~Sink() = default;

  virtual void write(const Record& record) = 0;

  /// After each batch of records.
  virtual void flush() {}

  /// Instead of flush() when the job waits for the sink, or ends: nothing may be kept back.
  virtual void drain() { flush(); }
};

// These throw std::system_error, naming the path, if it cannot be written.

std::unique_ptr<Sink> log_sink(const std::string& path, const std::string& run_id);
std::unique_ptr<Sink> tensorboard_sink(const std::string& folder, const std::string& run_id);
std::unique_ptr<Sink> prometheus_sink(const std::string& path, const std::string& run_id);

/// Warnings and failures go to stderr, and unless `quiet` the rest goes to stdout.
std::unique_ptr<Sink> console_sink(bool quiet, const std::string& log_path);

}  // namespace apex_hooks
