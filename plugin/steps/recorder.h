// Turns one rank's steps into samples. Nothing here waits or talks to another rank.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <apex_hooks/options.h>

#include "distributed/pmpi/activity.h"
#include "distributed/steps/farewell.h"
#include "hooks/meter.h"
#include "hooks/step/step_clock.h"
#include "plugin/events/rate_limit.h"
#include "plugin/steps/binding.h"

namespace apex_hooks {

/// A step as the job gave it.
struct StepInput {
  std::optional<std::int64_t> tokens = {};
  std::optional<std::int64_t> samples = {};
  std::optional<double> loss = {};
  const at::Tensor* loss_on_device = nullptr;
};

class Recorder {
 public:
  /// `emit` gets a sample for every `options.every` steps, once the device has finished them. `mpi` may be null.
  Recorder(const Options& options, Grid grid, int rank, std::unique_ptr<Device> device, const Peaks& peaks,
           MpiActivity* mpi, std::function<void(Sample&&)> emit);

  Meter& meter() { return meter_; }
  StepClock& clock() { return clock_; }
  void bind(Binding binding) { binding_ = std::move(binding); }

  /// The number of the step that is open.
  std::int64_t step() const { return step_; }

  void open(StepClock::Label label);
  void close(StepClock::Label label);
  void log(std::string_view name, double value) { extras().metrics[std::string(name)] += Mean::of(value); }
  void missed(std::string_view what);

  /// It reaches rank 0 with the open step.
  void post(std::string letter) { extras().letters.push_back(std::move(letter)); }

  /// For a rank that learns its number only during its first step.
  void renumber(int rank) { rank_ = totals_.slowest_rank = rank; }

  /// Adds an event to the open step, unless one with the same `key` was added lately.
  void sight(const std::string& kind, const std::string& key, std::string message);

  /// What this rank is doing, and where.
  std::string whereabouts() const;
  std::string describe_hang() const;

  /// False while a CUDA graph is being captured, when the device must not be polled either.
  bool end_step(const StepInput& input);

  const std::optional<Sighting>& latest_sighting() const { return latest_sighting_; }

  /// Whether a step that ends a sample is waiting for poll().
  bool has_sample_to_emit() const;

  /// Emits what the device has finished. True if nothing is left.
  bool poll();

  /// Emits a last, shorter sample if one is due. Work since the last step is left out.
  Farewell finish();

 private:
  struct MpiTotals {
    std::int64_t calls = 0;
    std::int64_t bytes = 0;
    std::int64_t nanoseconds = 0;
  };
  // What a step leaves until it is completed. Making a whole sample here, with cold caches, would cost more than the
  // rest.
  struct Draft {
    Flops flops;
    AtPeak at_peak;
    MpiTotals mpi;
    std::unique_ptr<Sample> extras;  // what few steps have, such as metrics and sightings
  };
  // A step that has ended on the host.
  struct Ended {
    Draft draft;
    StepInput input;
    std::int64_t step = 0;
    double time = 0;
    double devices = 0;
    bool declares_waits = false;
    std::optional<Readback> loss = {};
    std::optional<Readback> slice = {};
    std::optional<Imprint> imprint = {};
  };

  Sample& extras();
  void book_work();
  void look_for_replaced_weight();
  void take_imprint(const Rotation::Slice& slice, Ended& ended);
  Sample sample_of(Ended& ended);
  void complete(Ended& ended, StepTimes times);
  void emit_window();
  void sight_in(Sample& sample, const std::string& key, Sighting sighting);

  const Options& options_;
  Grid grid_;
  int rank_;
  MpiActivity* mpi_;
  std::function<void(Sample&&)> emit_;
  Meter meter_;
  StepClock clock_;
  Binding binding_;

  std::int64_t step_;
  Draft open_;
  std::optional<StepClock::Label> pause_;
  bool declares_waits_ = false;
  bool has_missed_ = false;
  MpiTotals mpi_so_far_;
  std::size_t next_weight_ = 0;
  RateLimit rate_limit_;
  std::optional<Sighting> latest_sighting_;

  std::vector<Ended> ended_;
  std::optional<StepTimes> oldest_times_;  // of the first of those, while its copies are on their way
  std::optional<WorkByModule> first_modules_;
  std::vector<Readback> spare_losses_;
  std::vector<Readback> spare_slices_;
  std::optional<Sample> window_;
  Sample totals_;
  std::map<std::string, WideCount> paused_flops_;
};

}  // namespace apex_hooks
