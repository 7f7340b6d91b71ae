// One process of a job that knows nothing of the hooks: from its first optimizer to its exit.
//
// Counting starts when the first optimizer is built. The ranks meet inside MPI_Init, and a rank that takes a step
// without having met the others has a log of its own.
#include <bit>
#include <cstdlib>
#include <mutex>

#include <fmt/format.h>
#include <pthread.h>

#include "common/clock.h"
#include "common/names.h"
#include "distributed/wire.h"
#include "launch/preload/calls.h"
#include "launch/preload/desk.h"
#include "launch/preload/optimizers.h"
#include "plugin/events/watchdog.h"
#include "plugin/steps/recorder.h"

namespace apex_hooks::preload {
namespace {

using torch::optim::Optimizer;

constexpr const char* kStartup = "startup";

class Watcher {
 public:
  /// Runs `work` unless the watch is over. A fault of ours ends the counting, and never the job.
  template <class Work>
  static void safely(const Work& work) noexcept {
    if (is_over) return;
    Watcher* const instance = get();
    // exit() can be called from a signal handler that interrupted a call which holds the lock.
    const std::unique_lock lock(instance->mutex_, std::chrono::seconds(is_exiting ? 1 : 1'000'000));
    try {
      if (lock && !is_over) work(*instance);
    } catch (const std::exception& error) {
      instance->has_failed_ = true;
      const auto* failure = dynamic_cast<const CheckError*>(&error);
      say(fmt::format("the job goes on unwatched: {}",
                      failure != nullptr ? error.what() : first_line_of(error.what())));
    }
  }

  static inline std::atomic<bool> is_over = false;
  static inline std::atomic<bool> is_exiting = false;

  void read_options() {
    int count = 0;
    char* none = nullptr;
    options_ = Options::parse(count, &none);
  }

  void mpi_started() {
    constexpr double kLongestWait = 10;  // the ranks have only just left MPI_Init together
    if (desk_ || options_.group == Options::Ranks::self) return;
    const Muted muted(find_mpi_activity());
    if (!whole_world_comes(std::min(options_.timeout, kLongestWait))) {
      return say("some rank is not being watched, so each of the others has a log of its own");
    }
    desk_.emplace(world_group(options_.timeout), options_);
    desk_->group().before_shutdown([] { safely([](Watcher& it) { it.finish(it.options_.timeout); }); });
  }

  void built(const Optimizer& optimizer) {
    if (has_failed_) return;
    optimizers_.built(optimizer);
    if (!recorder_) start_counting(/*in_time=*/!optimizers_.are_in_use());
  }

  void stepped(const Optimizer& optimizer) {
    if (has_failed_ || !optimizers_.ends_step(optimizer)) return;
    if (steps_++ == 0) end_first_step();
    // A job may make new weights in every step, and reading them all takes time.
    constexpr int kSurveysAtOnce = 8;
    if (steps_ == 1 ||
        (optimizers_.have_grown() && (surveys_ < kSurveysAtOnce || std::has_single_bit(steps_.load())))) {
      survey(optimizer);
    }
    recorder_->end_step({});
    if (!desk_->is_due()) return;
    recorder_->poll();
    desk_->exchange();
  }

  void await_device() {
    if (desk_ && recorder_) desk_->group().await(now() + 1, [&] { return recorder_->poll(); });
  }

  void finish(double patience) {
    is_over = true;
    watchdog_.request_stop();
    if (!desk_ && !has_failed_) say_no_step_was_seen();
    if (!desk_) return;
    if (steps_ == 0 || !recorder_) start_counting(true);  // the other ranks wait for a farewell, even an empty one
    recorder_->renumber(desk_->rank());
    await_device();
    Farewell own = recorder_->finish();
    own.wall_seconds = now() - loaded_;
    own.pauses[kStartup].seconds += counting_since_ - loaded_;
    recorder_.reset();
    desk_->finish(std::move(own), patience);
  }

 private:
  static Watcher* get() {
    static auto* const instance = new Watcher;  // never destroyed: it is used at exit
    return instance;
  }

  static void train_on_this_thread() {
    if (MpiActivity* mpi = find_mpi_activity()) mpi->trainer = std::this_thread::get_id();
  }

  void start_counting(bool in_time) {
    device_ = optimizers_.device()->identity();
    if (!desk_ && !device_.is_accelerator) cpu_peak_ = peak_of(device_, options_);
    train_on_this_thread();
    recorder_.emplace(options_, Grid(Layout(), 0, 1), 0, optimizers_.device(), Peaks(), find_mpi_activity(),
                      [this](Sample sample) { desk_->add(std::move(sample)); });
    counting_since_ = now();
    first_step_is_whole_ = in_time;
    if (!in_time) recorder_->open(pause_named(kStartup));
  }

  StepClock::Label pause_named(const char* name) { return recorder_->clock().label(StepClock::Kind::pause, name); }

  // Leaves the step paused, for survey() to end.
  void end_first_step() {
    if (!recorder_ || optimizers_.device()->identity().is_accelerator != device_.is_accelerator) start_counting(false);
    const PeakRecord peak = desk_ ? desk_->peak_of(device_) : cpu_peak_ ? *cpu_peak_ : peak_of(device_, options_);
    recorder_->bind({.peaks = peak.flops_per_second, .devices = 1});
    if (first_step_is_whole_) recorder_->open(pause_named(kStartup));

    if (!desk_) {
      options_.group = Options::Ranks::self;
      desk_.emplace(single_group(), options_, peak);
    }
    recorder_->renumber(desk_->rank());
    train_on_this_thread();
    // Registered later than the device's own handler, so run while the device still answers.
    std::atexit([] {
      is_exiting = true;
      safely([](Watcher& it) { it.await_device(); });
    });
    if (options_.hang_timeout <= 0 || std::ranges::count(options_.skip, "hang") > 0) return;
    watchdog_ = start_watchdog(
        options_.hang_timeout, [this] { return steps_.load(); }, [] { safely([](Watcher& it) { it.report_hang(); }); });
  }

  void survey(const Optimizer& optimizer) {
    const StepClock::Label pause = pause_named(steps_ == 1 ? kStartup : "rebind");
    if (steps_ > 1) recorder_->open(pause);
    ++surveys_;
    const DeviceIdentity device = recorder_->clock().device().identity();
    Survey survey{.rank = desk_->rank(),
                  .step = recorder_->step(),
                  .step_is_whole = steps_ > 1 || first_step_is_whole_,
                  .device = device.name,
                  .seat = seat_on(device),
                  .weights = optimizers_.weigh(optimizer)};
    recorder_->post(encode(survey));
    recorder_->close(pause);
  }

  void report_hang() {
    if (!has_failed_) desk_->report({"hang", recorder_->step(), desk_->rank(), recorder_->describe_hang()});
  }

  std::timed_mutex mutex_;
  bool has_failed_ = false;
  double loaded_ = now();
  Options options_;
  Optimizers optimizers_;
  std::optional<Desk> desk_;

  std::optional<Recorder> recorder_;
  DeviceIdentity device_;
  std::optional<PeakRecord> cpu_peak_;
  double counting_since_ = 0;
  bool first_step_is_whole_ = true;
  std::atomic<std::uint64_t> steps_ = 0;
  int surveys_ = 0;
  std::jthread watchdog_;
};

// Registered before any of the job's exit handlers, so run after one that calls MPI_Finalize.
[[gnu::constructor]] void start_watching() {
  Watcher::safely([](Watcher& it) { it.read_options(); });
  pthread_atfork(nullptr, nullptr, [] { Watcher::is_over = true; });
  std::atexit([] {
    Watcher::is_exiting = true;
    Watcher::safely([](Watcher& it) { it.finish(0); });
  });
}

}  // namespace

extern "C" {
Calls apex_hooks_calls = {
    .built = [](const Optimizer& optimizer) { Watcher::safely([&](Watcher& it) { it.built(optimizer); }); },
    .stepped = [](const Optimizer& optimizer) { Watcher::safely([&](Watcher& it) { it.stepped(optimizer); }); },
    .mpi_started = [] { Watcher::safely([](Watcher& it) { it.mpi_started(); }); }};
}

}  // namespace apex_hooks::preload
