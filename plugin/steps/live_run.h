// A job from its first step to its summary. Any thread may call in, and no call throws.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>

#include "distributed/steps/relay.h"
#include "plugin/steps/chronicle.h"
#include "plugin/steps/recorder.h"

namespace apex_hooks {

class LiveRun {
 public:
  /// `group` carries the samples. `startup_seconds` went by before this.
  LiveRun(Inspector& inspector, Group& group, const Grid& grid, std::unique_ptr<Device> device, const Peaks& peaks,
          Chronicle chronicle, double startup_seconds);

  /// A null `device` keeps the one in use. Changing it waits for the old one.
  void bind(Binding binding, const std::vector<NamedWeight>& weights, std::unique_ptr<Device> device);

  void step(const StepInput& input);
  void log(std::string_view name, double value);
  void missed(std::string_view what);
  void sight(const std::string& kind, const std::string& key, const std::string& message);
  StepClock::Label open(StepClock::Kind kind, std::string_view name);
  void close(StepClock::Label label);

  /// The name that a pause for a collective call goes under: "startup" before the first step.
  std::string pause_name_for(const std::string& call);

  /// Waits up to `patience` seconds for the device, for a silent rank and for a sink. Later calls do nothing.
  void finish(double patience, bool summarise);

 private:
  template <class Work>
  void safely(const Work& work);
  template <class Work>
  void attempt(const Work& work);
  void warn(const std::string& message);
  bool may_use_group() const;
  void exchange();
  void await_device(double patience);
  void report_hang();
  void print_last_sighting();

  Inspector& inspector_;
  Group& group_;
  Grid grid_;
  MpiActivity* mpi_ = find_mpi_activity();
  std::thread::id opening_thread_ = std::this_thread::get_id();
  double startup_seconds_;
  double started_;

  std::timed_mutex mutex_;
  Chronicle chronicle_;
  Relay relay_;
  std::optional<Recorder> recorder_;  // empty once finished
  double next_exchange_ = 0;
  std::int64_t steps_waiting_ = 0;
  std::set<std::string> warnings_;
  std::jthread watchdog_;
};

}  // namespace apex_hooks
