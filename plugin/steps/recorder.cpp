#include "plugin/steps/recorder.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include <c10/util/ScopeExit.h>
#include <fmt/format.h>
#include <sys/resource.h>

#include "common/clock.h"
#include "hooks/fingerprint.h"
#include "plugin/platform.h"
#include "plugin/steps/by_module.h"

namespace apex_hooks {
namespace {

Readback take_spare(std::vector<Readback>& spares) {
  if (spares.empty()) return {};
  Readback readback = std::move(spares.back());
  spares.pop_back();
  return readback;
}

std::int64_t peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return std::int64_t{usage.ru_maxrss} * 1024;
}

std::function<double()> seconds_blocked_in(const MpiActivity* mpi) {
  if (mpi == nullptr) return {};
  return [mpi] { return static_cast<double>(mpi->trainer_nanoseconds) * 1e-9; };
}

}  // namespace

Recorder::Recorder(const Options& options, Grid grid, int rank, std::unique_ptr<Device> device, const Peaks& peaks,
                   MpiActivity* mpi, std::function<void(Sample&&)> emit)
    : options_(options),
      grid_(std::move(grid)),
      rank_(rank),
      mpi_(mpi),
      emit_(std::move(emit)),
      clock_(std::move(device), seconds_blocked_in(mpi)),
      binding_{.peaks = peaks},  // other threads may run operators before the model is bound
      step_(options.first_step),
      totals_{.first_step = step_, .last_step = step_ - 1, .slowest_rank = rank} {}

void Recorder::open(StepClock::Label label) {
  declares_waits_ = declares_waits_ || clock_.kind_of(label) == StepClock::Kind::waiting;
  clock_.open(label);
  if (clock_.kind_of(label) == StepClock::Kind::pause) book_work();
}

void Recorder::close(StepClock::Label label) {
  clock_.close(label);
  if (clock_.kind_of(label) == StepClock::Kind::pause) book_work();
}

// Gives the work since the last call to the step or pause that had it, and notes who has what comes next.
[[gnu::hot]] void Recorder::book_work() {
  const Tally tally = meter_.take();
  Flops flops;
  for (const Flops& part : tally) flops += part;
  MpiTotals mpi;
  if (mpi_ != nullptr) mpi = {mpi_->calls, mpi_->bytes, mpi_->nanoseconds};

  if (pause_) {
    paused_flops_[clock_.name_of(*pause_)] += static_cast<WideCount>(flops.model()) + flops.recompute + flops.duplicate;
  } else {
    open_.flops += flops;
    open_.flops.no_grad -= std::min(open_.flops.no_grad, meter_.no_grad_withdrawn());
    open_.at_peak += seconds_at_peak(tally, binding_.peaks);
    open_.mpi.calls += mpi.calls - mpi_so_far_.calls;
    open_.mpi.bytes += mpi.bytes - mpi_so_far_.bytes;
    open_.mpi.nanoseconds += mpi.nanoseconds - mpi_so_far_.nanoseconds;
  }
  mpi_so_far_ = mpi;

  const bool paused = clock_.kind_of(clock_.current()) == StepClock::Kind::pause;
  if (paused != pause_.has_value()) meter_.set_paused(paused);
  pause_ = paused ? std::optional(clock_.current()) : std::nullopt;
}

Sample& Recorder::extras() {
  if (!open_.extras) open_.extras = std::make_unique<Sample>();
  return *open_.extras;
}

void Recorder::missed(std::string_view what) {
  if (pause_) return;
  open_.at_peak.model = std::numeric_limits<double>::infinity();
  if (std::exchange(has_missed_, true)) return;
  sight("warning", "missed", fmt::format("a step ran {}, which cannot be counted, so its MFU is null", what));
}

void Recorder::sight(const std::string& kind, const std::string& key, std::string message) {
  sight_in(extras(), key, {kind, step_, rank_, std::move(message)});
}

void Recorder::sight_in(Sample& sample, const std::string& key, Sighting sighting) {
  if (!rate_limit_.allows(key, now())) return;
  latest_sighting_ = sighting;
  merge(sample.sightings, {{key, std::move(sighting)}});
}

std::string Recorder::whereabouts() const {
  constexpr const char* kDoing[] = {"computing", "in the phase '{}'", "waiting for other ranks", "in the pause '{}'"};
  const std::string module = meter_.last_module();
  std::string place = fmt::format(fmt::runtime(kDoing[static_cast<int>(clock_.kind_of(clock_.current()))]),
                                  clock_.name_of(clock_.current()));
  if (!module.empty()) place += ", last in " + module;
  if (mpi_ != nullptr) {
    const char* call = mpi_->current_call;
    place += call != nullptr ? fmt::format(", inside {}", call) : ", not in any MPI call";
  }
  return place;
}

std::string Recorder::describe_hang() const {
  return fmt::format("no step for {} s: rank {} is in step {}, {}", options_.hang_timeout, rank_, step_, whereabouts());
}

[[gnu::hot]] bool Recorder::end_step(const StepInput& input) {
  book_work();
  meter_.close_step();
  const bool device_is_free = clock_.end_step();
  if (device_is_free) look_for_replaced_weight();
  Ended& ended = ended_.emplace_back(
      Ended{std::exchange(open_, {}), input, step_++, unix_time(), binding_.devices, declares_waits_});
  if (ended.step == options_.first_step && !options_.model_config.empty()) [[unlikely]] {
    first_modules_ = work_by_module(meter_.by_weight());
  }
  if (!device_is_free) return false;
  if (input.loss_on_device != nullptr) {
    Readback readback = take_spare(spare_losses_);
    readback.start(*input.loss_on_device);
    ended.loss = std::move(readback);
  }
  if (const auto slice = binding_.rotation.slice_for(ended.step)) take_imprint(*slice, ended);
  return true;
}

[[gnu::hot]] void Recorder::look_for_replaced_weight() {
  if (binding_.weights.empty()) return;
  const auto& [name, view] = binding_.weights[next_weight_++ % binding_.weights.size()];
  if (view.was_replaced()) [[unlikely]] {
    sight("rebind", "rebind",
          fmt::format("{} was replaced or moved after attach(), so the checks and counts are of other weights: "
                      "call hooks.rebind(model) after such a change",
                      name));
  }
}

void Recorder::take_imprint(const Rotation::Slice& slice, Ended& ended) {
  const Binding::Weight& weight = binding_.weights[slice.weight];
  Imprint imprint{.step = ended.step, .shard = slice.shard, .tensor = weight.name, .rank = rank_};
  Readback readback = take_spare(spare_slices_);
  const WeightView::Read read = weight.view.read(slice.start, slice.bytes, imprint.hash, readback);
  if (read == WeightView::Read::started) ended.slice = std::move(readback);
  if (read != WeightView::Read::impossible) ended.imprint = std::move(imprint);
}

bool Recorder::has_sample_to_emit() const {
  return !ended_.empty() && ended_.back().step % options_.every < std::ssize(ended_);
}

bool Recorder::poll() {
  auto next = ended_.begin();
  const auto drop_completed = c10::make_scope_exit([&] { ended_.erase(ended_.begin(), next); });
  while (next != ended_.end()) {
    if (!oldest_times_) oldest_times_ = clock_.poll();
    const auto is_on_its_way = [](const std::optional<Readback>& copy) { return copy && !copy->is_ready(); };
    if (!oldest_times_ || is_on_its_way(next->loss) || is_on_its_way(next->slice)) return false;
    complete(*next++, *std::exchange(oldest_times_, std::nullopt));
  }
  clock_.poll();  // the marks of the open step
  return clock_.is_drained();
}

Sample Recorder::sample_of(Ended& ended) {
  const auto& [flops, at_peak, mpi, extras] = ended.draft;
  Sample sample = extras ? std::move(*extras) : Sample{};
  sample.first_step = sample.last_step = ended.step;
  sample.ended = ended.time;
  sample.devices = ended.devices;
  sample.tokens = Amount::of(ended.input.tokens, grid_);
  // The other ranks along `context` hold parts of the same samples.
  if (grid_.place(kContext) == 0) sample.samples = Amount::of(ended.input.samples, grid_);
  sample.flops += flops;
  sample.at_peak = at_peak;
  sample.mpi_calls = mpi.calls;
  sample.mpi_bytes = mpi.bytes;
  sample.mpi_seconds = static_cast<double>(mpi.nanoseconds) * 1e-9;
  if (ended.imprint) sample.imprints.push_back(std::move(*ended.imprint));
  if (first_modules_)
    sample.first = {sample.tokens, sample.samples, sample.flops.masked, *std::exchange(first_modules_, std::nullopt)};
  return sample;
}

void Recorder::complete(Ended& ended, StepTimes times) {
  Sample sample = sample_of(ended);
  if (ended.loss) ended.input.loss = spare_losses_.emplace_back(std::move(*ended.loss)).number();
  if (ended.slice)
    sample.imprints.front().hash = fingerprint_bytes(spare_slices_.emplace_back(std::move(*ended.slice)).bytes());
  if (const auto& [tokens, samples, loss, on_device] = ended.input; loss) {
    sample.loss = LossMean::of(*loss, tokens, samples);
    if (!std::isfinite(*loss) &&
        tokens.value_or(samples.value_or(1)) != 0) {  // the mean over no tokens is NaN, and harmless
      sight_in(sample, "nonfinite",
               {"nonfinite", sample.last_step, rank_,
                fmt::format("the loss is {}", std::isnan(*loss) ? "NaN" : "infinite")});
    }
  }

  sample.seconds = sample.rank_seconds = std::max(times.seconds, 0.0);
  sample.slowest_rank = rank_;
  sample.waiting = std::min(times.waiting, sample.seconds);
  sample.phases = std::move(times.phases);
  sample.ranks_seeing_mpi = mpi_ != nullptr ? 1 : 0;
  if (ended.declares_waits || sample.waiting > 0) {
    const double busy = sample.seconds - sample.waiting;
    sample.ranks_seeing_waits = 1;
    sample.busy[grid_.place(kPipeline)] = {.most = busy, .rank = rank_, .total = busy};
  }

  if (window_) {
    window_->append(sample);
  } else {
    window_ = std::move(sample);
  }
  if (window_->last_step % options_.every == 0) emit_window();
}

void Recorder::emit_window() {
  totals_.append_totals(*window_);
  emit_(std::move(*window_));
  window_.reset();
}

Farewell Recorder::finish() {
  if (window_) emit_window();
  std::vector<WeightWork> work = meter_.by_weight();
  for (const Binding::Weight& weight : binding_.weights) work.push_back({weight.name});  // an idle expert shows too
  Farewell farewell{.totals = totals_,
                    .host_memory = {peak_resident_bytes(), rank_},
                    .device_memory = {clock_.device().peak_bytes().value_or(0), rank_},
                    .modules = work_by_module(work),
                    .expert_tokens = tokens_by_expert(work, *binding_.declarations, grid_),
                    .busiest = {{rank_, totals_.last_step - totals_.first_step + 1, totals_.seconds, totals_.waiting,
                                 totals_.flops.model()}},
                    .uncounted = meter_.uncounted(),
                    .unread_masks = meter_.unread_masks()};
  farewell.totals.devices = binding_.devices;
  farewell.totals.sightings = extras().sightings;
  for (const auto& [name, elements] : binding_.counted_here) farewell.modules[name].parameters = elements;
  for (const auto& [name, seconds] : clock_.pauses()) farewell.pauses[name] = {seconds, paused_flops_[name]};
  return farewell;
}

}  // namespace apex_hooks
