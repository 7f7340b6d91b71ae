// Where the ranks' steps meet. Rank 0 works out from their surveys what may be said of the job, and logs that.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <thread>

#include "distributed/steps/relay.h"
#include "launch/preload/survey.h"
#include "plugin/platform.h"
#include "plugin/steps/chronicle.h"

namespace apex_hooks::preload {

/// Writes to stderr, from this rank.
void say(const std::string& message);
void say_no_step_was_seen();

/// The peaks of a device, found without any other rank.
PeakRecord peak_of(const DeviceIdentity& device, const Options& options);

class Desk {
 public:
  /// Collective; nothing after it is. `cpu_peak`, if given, is not measured again.
  Desk(std::unique_ptr<Group> group, const Options& options, std::optional<PeakRecord> cpu_peak = {});

  int rank() const { return group_->rank(); }
  Group& group() { return *group_; }

  /// The CPU's is the best that any rank measured.
  PeakRecord peak_of(const DeviceIdentity& device) const;

  void add(Sample sample) { relay_.add(std::move(sample)); }

  bool is_due() const;

  /// Passes samples on, if MPI allows it on this thread. Never waits.
  void exchange();

  /// Waits up to `patience` seconds for a silent rank, and writes the summary. With none, makes no MPI call.
  void finish(Farewell own, double patience);

  /// At once, from this rank: the others may be stuck.
  void report(const Sighting& sighting) const;

 private:
  void log(Sample sample);
  void announce_run(double started);
  void announce_parameters();
  void amend(Sample& sample) const;
  std::vector<std::string> notes() const;

  std::unique_ptr<Group> group_;
  Inspector inspector_;
  PeakRecord cpu_peak_;
  Relay relay_;
  std::thread::id opening_thread_ = std::this_thread::get_id();
  double next_exchange_ = 0;

  // On rank 0, from the first step on.
  std::optional<Chronicle> chronicle_;
  std::map<int, Survey> surveys_;  // the latest of each rank that takes steps
  double devices_a_rank_ = 0;
  bool are_replicas_ = true;
  int ranks_without_first_step_ = 0;
};

}  // namespace apex_hooks::preload
