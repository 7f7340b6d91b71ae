#include "launch/preload/desk.h"

#include <algorithm>
#include <cerrno>
#include <cmath>

#include <fmt/format.h>

#include "common/clock.h"
#include "common/names.h"
#include "distributed/launcher.h"
#include "distributed/pmpi/activity.h"
#include "distributed/wire.h"
#include "hooks/census.h"
#include "plugin/checks/job_checks.h"

namespace apex_hooks::preload {

PeakRecord peak_of(const DeviceIdentity& device, const Options& options) {
  const std::unique_ptr<Group> alone = single_group();
  Assembly assembly(*alone, options.timeout, host_name());
  return Platform(assembly, device, options.peak_tflops).peak;
}

Desk::Desk(std::unique_ptr<Group> group, const Options& options, std::optional<PeakRecord> cpu_peak)
    : group_(std::move(group)),
      inspector_(*group_, options, sinks_of(options)),
      cpu_peak_(cpu_peak ? std::move(*cpu_peak)
                         : Platform(inspector_.assembly(), device_of({})->identity(), options.peak_tflops).peak),
      relay_(*group_, [this](const Sample& sample) { log(sample); }) {}

PeakRecord Desk::peak_of(const DeviceIdentity& device) const {
  return device.is_accelerator ? preload::peak_of(device, inspector_.options()) : cpu_peak_;
}

bool Desk::is_due() const { return now() >= next_exchange_; }

void Desk::exchange() {
  constexpr double kSecondsBetween = 0.1;
  if (!relay_.has_news()) return;
  next_exchange_ = now() + kSecondsBetween;
  const Access access = group_->access();
  if (access == Access::none || (access == Access::opening_thread && std::this_thread::get_id() != opening_thread_)) {
    return;
  }
  const Muted muted(find_mpi_activity());
  relay_.exchange();
}

// The first sample holds every rank that ever takes a step, and so all their surveys.
void Desk::log(Sample sample) {
  const int missed_before = ranks_without_first_step_;
  for (std::string& letter : sample.letters) {
    const auto survey = decode<Survey>(std::move(letter));
    ranks_without_first_step_ += survey.step_is_whole ? 0 : 1;
    surveys_[survey.rank] = survey;
  }
  if (surveys_.empty()) return;
  if (!chronicle_) announce_run(sample.ended - sample.seconds);
  if (!sample.letters.empty()) announce_parameters();
  amend(sample);
  if (ranks_without_first_step_ == missed_before) return chronicle_->add(sample);
  chronicle_->announce({"warning", sample.last_step, kNoRank,
                        "the first step has no record, as its FLOPs are unknown: the job used or moved its weights "
                        "before it had built its optimizer or taken a step"});
}

void Desk::announce_run(double started) {
  const Survey& first = surveys_.begin()->second;
  RunRecord run{.started = started,
                .ranks = group_->size(),
                .hosts = static_cast<int>(inspector_.assembly().hosts().size()),
                .device = first.device,
                .peak = peak_of({first.device, !first.seat.gpus.empty(), first.seat.gpus}),
                .versions = versions_with(*group_),
                .first_step = inspector_.options().first_step};
  run.versions["libtorch"] = libtorch_version();
  std::vector<Seat> seats;
  seats.reserve(surveys_.size());
  for (const auto& [rank, survey] : surveys_) seats.push_back(survey.seat);
  const auto ranks = static_cast<double>(seats.size());
  run.peak.devices = inspector_.options().peak_tflops ? ranks : devices_under(seats);
  devices_a_rank_ = run.peak.devices / ranks;

  const Findings unknown = unknown_peak(run.peak, run.device);
  inspector_.publish(std::move(run));
  if (!unknown.empty() && inspector_.wants("peak")) inspector_.publish_check("peak", {unknown});
  chronicle_.emplace(inspector_, nullptr, unknown.empty());
}

void Desk::announce_parameters() {
  const Survey& first = surveys_.begin()->second;
  ParametersRecord record{.least = {first.weights.elements, first.weights.bytes}};
  for (const auto& [rank, survey] : surveys_) {
    const Weights& held = survey.weights;
    are_replicas_ = are_replicas_ && survey.step == first.step && held == first.weights;
    record.least = {std::min(record.least.elements, held.elements), std::min(record.least.bytes, held.bytes)};
    record.most = {std::max(record.most.elements, held.elements), std::max(record.most.bytes, held.bytes)};
  }
  // A rank that takes no step may still hold a part of the model.
  if (are_replicas_ && std::ssize(surveys_) == group_->size()) {
    record.counts = {.total = first.weights.elements, .trainable = first.weights.trainable};
  }
  inspector_.publish(std::move(record));
}

// Each rank has counted itself as one device if it takes steps, and as none if not.
void Desk::amend(Sample& sample) const {
  sample.devices *= devices_a_rank_;
  if (!are_replicas_) sample.flops.duplicate = std::nan("");
}

std::vector<std::string> Desk::notes() const {
  std::vector<std::string> notes;
  notes.emplace_back("parameters are those that the job gave to its optimizers");
  if (!are_replicas_) {
    notes.emplace_back(
        "the ranks hold different weights, and how they share the model is unknown. So are its parameters, and its "
        "MFU: the FLOPs are all that ran, and some may be copies. A job can declare its layout to attach()");
  }
  if (const auto silent = group_->size() - std::ssize(surveys_); silent > 0) {
    notes.push_back(
        fmt::format("no optimizer step came from {}, whose work and weights are left out", plural(silent, "rank")));
  }
  if (ranks_without_first_step_ > 0) {
    notes.push_back(fmt::format("the first step of {} is left out", plural(ranks_without_first_step_, "rank")));
  }
  if (const auto launcher = find_launcher(); launcher && launcher->size > group_->size()) {
    notes.push_back(
        fmt::format("these figures are of rank {} alone, of the launcher's {}", launcher->rank, launcher->size));
  }
  if (!inspector_.options().model_config.empty()) {
    notes.emplace_back("--apex-model-config was not used, as the weights have no names");
  }
  return notes;
}

void Desk::finish(Farewell own, double patience) {
  const Muted muted(find_mpi_activity());
  Farewell all = patience > 0 ? relay_.finish(std::move(own), patience) : relay_.finish_alone(std::move(own));
  if (rank() != 0) return;
  if (!chronicle_) return say_no_step_was_seen();
  if (ranks_without_first_step_ == std::ssize(surveys_)) ++all.totals.first_step;
  amend(all.totals);
  all.modules.clear();  // they have no names
  chronicle_->summarise(all, notes());
  inspector_.flush(std::max(patience, 1.0));
}

void Desk::report(const Sighting& sighting) const {
  chronicle_ ? chronicle_->announce(sighting) : say(sighting.kind + ": " + sighting.message);
}

void say(const std::string& message) { print_from(find_launcher().value_or(Launcher{}).rank, message); }

void say_no_step_was_seen() {
  say(
      fmt::format("saw no step in {}, so nothing was logged. Steps are those of torch::optim's Adagrad, Adam, AdamW, "
                  "LBFGS, RMSprop and SGD; a job that updates its weights in another way must call attach()",
                  program_invocation_short_name));
}

}  // namespace apex_hooks::preload
