#include "plugin/steps/live_run.h"

#include <fmt/format.h>

#include "common/clock.h"
#include "common/names.h"
#include "distributed/launcher.h"
#include "plugin/events/watchdog.h"

namespace apex_hooks {
namespace {

constexpr double kSecondsBetweenExchanges = 0.1;
constexpr std::int64_t kMostStepsAtATime = 128;
constexpr const char* kStartup = "startup";

}  // namespace

LiveRun::LiveRun(Inspector& inspector, Group& group, const Grid& grid, std::unique_ptr<Device> device,
                 const Peaks& peaks, Chronicle chronicle, double startup_seconds)
    : inspector_(inspector),
      group_(group),
      grid_(grid),
      startup_seconds_(startup_seconds),
      started_(now() - startup_seconds),
      chronicle_(std::move(chronicle)),
      relay_(group, [this](const Sample& sample) { attempt([&] { chronicle_.add(sample); }); }) {
  if (mpi_ != nullptr) mpi_->trainer = opening_thread_;
  const Options& options = inspector.options();
  recorder_.emplace(options, grid, inspector.assembly().rank(), std::move(device), peaks, mpi_,
                    [this](Sample&& sample) { relay_.add(std::move(sample)); });
  if (options.hang_timeout <= 0 || std::ranges::count(options.skip, "hang") > 0) return;

  // A pause in which operators still run, such as a long evaluation, is no hang.
  const auto progress = [this] {
    std::uint64_t marker = 0;
    safely([&] {
      const bool paused = recorder_->clock().kind_of(recorder_->clock().current()) == StepClock::Kind::pause;
      marker = recorder_->step() + (paused ? ~recorder_->meter().activity() : 0);
    });
    return marker;
  };
  watchdog_ = start_watchdog(options.hang_timeout, progress, [this] { safely([&] { report_hang(); }); });
}

template <class Work>
void LiveRun::safely(const Work& work) {
  const std::scoped_lock lock(mutex_);
  if (recorder_) attempt(work);
}

template <class Work>
void LiveRun::attempt(const Work& work) {
  try {
    work();
  } catch (const std::exception& error) {
    warn(fmt::format("the hooks lost some figures, and training goes on: {}", first_line_of(error.what())));
  }
}

// Through the next sample, and so into the log. That may be what is broken, so other ranks also print it.
void LiveRun::warn(const std::string& message) {
  constexpr std::size_t kMostWarnings = 16;
  if (warnings_.size() == kMostWarnings || !warnings_.insert(message).second) return;
  if (const int rank = inspector_.assembly().rank(); rank == 0) {
    chronicle_.announce({"warning", recorder_->step(), rank, message});
  } else {
    print_from(rank, message);
    recorder_->sight("warning", message, message);
  }
}

void LiveRun::bind(Binding binding, const std::vector<NamedWeight>& weights, std::unique_ptr<Device> device) {
  const std::scoped_lock lock(mutex_);
  if (!recorder_) return;
  const auto replicated = [declarations = binding.declarations](const std::string& name) {
    Declarations::Said said;
    declarations->look_up(name, said);
    return (said.split & kTensor) == 0;
  };
  recorder_->meter().bind(weights, replicated, grid_.place(kTensor) != 0);
  recorder_->bind(std::move(binding));
  if (!device) return;
  await_device(inspector_.options().timeout);
  if (recorder_->clock().is_drained()) recorder_->clock().move_to(std::move(device));
}

[[gnu::hot]] void LiveRun::step(const StepInput& input) {
  safely([&] {
    if (!recorder_->end_step(input)) return;
    // Fast steps are completed many at a time: training leaves this code cold, and only the first pays for that.
    const bool is_due = now() >= next_exchange_ && (recorder_->has_sample_to_emit() || relay_.has_news());
    if (!is_due && ++steps_waiting_ < kMostStepsAtATime) return;
    steps_waiting_ = 0;
    recorder_->poll();
    if (is_due ? relay_.has_news() : relay_.is_piling_up()) exchange();
  });
}

void LiveRun::exchange() {
  next_exchange_ = now() + kSecondsBetweenExchanges;
  if (!may_use_group()) {
    warn(
        "step() is called on a thread that this job's MPI does not allow to call it, so records wait until finish(). "
        "Start MPI with apex_hooks::init_mpi()");
    return;
  }
  const Muted muted(mpi_);
  relay_.exchange();
}

bool LiveRun::may_use_group() const {
  return group_.access() == Access::any_thread || std::this_thread::get_id() == opening_thread_;
}

void LiveRun::log(std::string_view name, double value) {
  safely([&] { recorder_->log(name, value); });
}

void LiveRun::missed(std::string_view what) {
  safely([&] { recorder_->missed(what); });
}

void LiveRun::sight(const std::string& kind, const std::string& key, const std::string& message) {
  safely([&] { recorder_->sight(kind, key, message); });
}

StepClock::Label LiveRun::open(StepClock::Kind kind, std::string_view name) {
  StepClock::Label label = 0;
  safely([&] { recorder_->open(label = recorder_->clock().label(kind, name)); });
  return label;
}

void LiveRun::close(StepClock::Label label) {
  safely([&] { recorder_->close(label); });
}

std::string LiveRun::pause_name_for(const std::string& call) {
  const std::scoped_lock lock(mutex_);
  return recorder_ && recorder_->step() == inspector_.options().first_step ? kStartup : call;
}

void LiveRun::report_hang() {
  const int rank = inspector_.assembly().rank();
  const std::string message = recorder_->describe_hang();
  if (rank == 0) {
    chronicle_.announce({"hang", recorder_->step(), rank, message});
  } else {
    print_from(rank, "hang: " + message);
    recorder_->sight("hang", "hang " + recorder_->whereabouts(), message);  // logged if the job recovers
  }
}

// A rank that is going down may be doing so for what it has just seen, and rank 0 may never get to log that.
void LiveRun::print_last_sighting() {
  constexpr std::int64_t kRecentSteps = 100;
  const auto& seen = recorder_->latest_sighting();
  if (!seen || seen->rank == 0 || recorder_->step() - seen->step > kRecentSteps) return;
  print_from(seen->rank, fmt::format("{} at step {}: {}", seen->kind, seen->step, seen->message));
}

void LiveRun::await_device(double patience) {
  group_.await(now() + patience, [&] { return recorder_->poll(); });
}

void LiveRun::finish(double patience, bool summarise) {
  // exit() can be called from a signal handler that interrupted a call which holds the lock.
  const std::unique_lock lock(mutex_, std::chrono::seconds(1));
  if (!lock || !recorder_) return;
  watchdog_.request_stop();
  constexpr double kLeastPatience = 1;  // for what is local: the device and the sinks
  try {
    await_device(std::max(patience, kLeastPatience));
  } catch (const std::exception& error) {
    warn(fmt::format("the last steps could not be read from the device: {}", first_line_of(error.what())));
  }
  try {
    if (patience == 0) print_last_sighting();
    Farewell own = recorder_->finish();
    own.wall_seconds = now() - started_;
    own.pauses[kStartup].seconds += startup_seconds_;
    const Muted muted(mpi_);
    const Farewell all =
        may_use_group() ? relay_.finish(std::move(own), patience) : relay_.finish_alone(std::move(own));
    if (summarise) chronicle_.summarise(all);
  } catch (const std::exception& error) {
    warn(fmt::format("the summary is lost: {}", first_line_of(error.what())));
  }
  recorder_.reset();
  inspector_.flush(std::max(patience, kLeastPatience));
}

}  // namespace apex_hooks
