// Runs start-up checks across the ranks, logs each, and stops the job if one fails.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include <apex_hooks/options.h>

#include "distributed/startup/assembly.h"
#include "plugin/records/publisher.h"

namespace apex_hooks {

/// What a check found, the same on every rank. One that did not apply leaves both empty, and is not logged.
struct Outcome {
  Findings findings = {};
  std::string if_passed = {};
};

/// Under `--apex-group self`, each rank's paths have its number in them.
SinkOptions sinks_of(const Options& options);

/// Every call but publish() is collective.
class Inspector {
 public:
  /// Rank 0 opens the sinks. If it cannot, every rank throws.
  Inspector(Group& group, Options options, const SinkOptions& sinks);

  Assembly& assembly() { return *assembly_; }
  const Assembly& assembly() const { return *assembly_; }
  const Options& options() const { return options_; }

  /// Whether the options leave that check on.
  bool wants(const std::string& name) const;

  /// Runs a check, unless the options turn it off.
  void check(const std::string& name, const std::function<Outcome()>& run);

  /// For what the hooks cannot go on without: no option turns it off, and a failure throws at once.
  void require(const std::string& name, const Findings& findings);

  /// Runs local `work` on each rank. If it throws on any, all throw the same CheckError.
  void require_to_succeed(const std::string& name, const std::function<void()>& work);

  /// Runs `find` on each rank and shares what it finds. What it throws is a finding too.
  Findings on_each_rank(const std::string& name, const std::function<Findings()>& find);

  /// Throws the same CheckError on every rank if any check has failed.
  void conclude();

  /// Runs collective `work`. If some rank drops out of it, says which and aborts the job.
  void or_abort(const std::function<void()>& work);

  /// Does nothing except on rank 0.
  void publish(Record&& record) const;
  void publish_check(const std::string& name, Outcome outcome) const;
  void flush(double patience) const;

 private:
  void open_sinks(const SinkOptions& sinks);

  Group& group_;
  Options options_;
  std::unique_ptr<Assembly> assembly_;
  std::unique_ptr<Publisher> publisher_;
  Findings failures_;
};

}  // namespace apex_hooks
