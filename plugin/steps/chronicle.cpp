#include "plugin/steps/chronicle.h"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include <apex_hooks/compare.h>

#include "common/clock.h"
#include "common/names.h"
#include "plugin/steps/by_module.h"

namespace apex_hooks {
namespace {

std::optional<double> ratio(WideCount amount, double per) {
  const auto value = static_cast<double>(amount / per);
  return std::isfinite(value) ? std::optional(value) : std::nullopt;
}

TimeSplit time_split_of(const Sample& sample) {
  TimeSplit split{.compute = sample.rank_seconds / sample.ranks};
  if (sample.ranks_seeing_waits > 0) split.compute -= split.waiting.emplace(sample.waiting / sample.ranks);
  for (const auto& [name, seconds] : sample.phases) split.compute -= split.phases[name] = seconds / sample.ranks;
  split.compute = std::max(split.compute, 0.0);
  return split;
}

std::optional<MemoryPeak> if_known(const Farewell::Peak& peak) {
  return peak.bytes > 0 ? std::optional(MemoryPeak{peak.bytes, peak.rank}) : std::nullopt;
}

}  // namespace

Throughput throughput_of(const Sample& sample) {
  Throughput figures{.seconds = sample.seconds,
                     .tokens = sample.tokens.value(),
                     .samples = sample.samples.value(),
                     .flops = sample.flops,
                     .time = time_split_of(sample)};
  if (figures.tokens) figures.tokens_per_second = ratio(*figures.tokens, sample.seconds);
  if (sample.ranks_seeing_mpi > 0)
    figures.mpi = {sample.mpi_calls, sample.mpi_bytes, sample.mpi_seconds / sample.ranks};
  if (sample.flops.model() == 0) return figures;  // the work went where the tap cannot see: unknown, not 0%

  const double device_seconds = sample.seconds * sample.devices;
  const auto& [model, repeated, masked] = sample.at_peak;
  figures.flops_per_second = ratio(sample.flops.model(), sample.seconds);
  figures.hfu = ratio(model + repeated, device_seconds);
  if (std::isnan(sample.flops.duplicate)) return figures;  // any of the work may be a copy of another rank's
  figures.mfu = ratio(model, device_seconds);
  figures.mfu_full_attention = ratio(model + masked, device_seconds);
  return figures;
}

std::optional<int> Chronicle::ranks_if_not_all(const Sample& sample) const {
  return sample.ranks < inspector_.assembly().size() ? std::optional(sample.ranks) : std::nullopt;
}

void Chronicle::add(const Sample& sample) {
  StepRecord step{throughput_of(sample)};
  step.step = sample.last_step;
  step.steps = sample.last_step - sample.first_step + 1;
  step.ranks = ranks_if_not_all(sample);
  step.ended = sample.ended;
  step.loss = sample.loss.value();
  step.slowest_rank = sample.slowest_rank;
  step.busiest_rank = busiest_rank(sample);
  for (const auto& [name, mean] : sample.metrics) step.metrics[name] = mean.value();
  const std::optional<Sighting> doubt = std::isinf(sample.at_peak.model) ? std::nullopt : doubt_about(step);
  const bool covers_the_job = !step.ranks;
  inspector_.publish(std::move(step));

  if (doubt) announce(*doubt);
  for (const auto& [key, sighting] : sample.sightings) announce_unless_recent(key, sighting, sample.ended);
  if (const auto drift = find_divergence(sample)) announce_unless_recent(drift->kind, *drift, sample.ended);
  if (!covers_the_job) return;
  if (const auto lag = stragglers_.see(sample))
    announce_unless_recent(fmt::format("straggler {}", lag->rank), *lag, sample.ended);
  if (const auto fall = slowdowns_.see(sample)) announce_unless_recent(fall->kind, *fall, sample.ended);
  if (sample.first_step == inspector_.options().first_step) compare_with_config(sample.first);
}

// Each doubt is raised once in a run.
std::optional<Sighting> Chronicle::doubt_about(const StepRecord& step) {
  const auto once = [&](const char* message) {
    return doubts_.insert(message).second ? std::optional(Sighting{"warning", step.step, kNoRank, message})
                                          : std::nullopt;
  };
  if (step.flops.model() == 0) {
    return once(
        "a step ran no operator that is counted, so its MFU is null. For CUDA graphs use GraphFlops; for custom "
        "operators, register_formula()");
  }
  if (step.mfu > 1.0) return once("MFU is over 1: the peak is too low for this device, or a formula is too high");
  if (step.hfu || step.seconds == 0 || !peak_is_known_) return std::nullopt;
  return once(
      "a step used arithmetic with no known peak on this device, so its MFU is null. Give one with "
      "--apex-peak-tflops");
}

void Chronicle::announce(const Sighting& sighting) const {
  if (std::ranges::count(inspector_.options().skip, sighting.kind) > 0) return;
  EventRecord event{.kind = sighting.kind, .step = sighting.step, .message = sighting.message};
  if (sighting.rank != kNoRank) {
    event.rank = sighting.rank;
    event.host = inspector_.assembly().host_of(sighting.rank);
  }
  inspector_.publish(std::move(event));
}

void Chronicle::announce_unless_recent(const std::string& key, const Sighting& sighting, double time) {
  if (rate_limit_.allows(key, time)) announce(sighting);
}

void Chronicle::compare_with_config(const FirstStep& first) const {
  const std::int64_t tokens = first.tokens.value().value_or(0);
  const std::int64_t sequences = first.samples.value().value_or(0);
  if (config_ == nullptr || !inspector_.wants("flops")) return;
  if (tokens == 0 || sequences == 0 || tokens % sequences != 0) {
    inspector_.publish_check("flops", {{{.status = Status::warn,
                                         .what = "the first step's FLOPs cannot be held against the config",
                                         .fix = "give step() both tokens and samples, of sequences of one length"}}});
    return;
  }
  LiveStep live{.batch = {.sequences = sequences, .seq_len = tokens / sequences}, .masked = first.masked};
  for (const auto& [name, work] : first.modules)
    live.modules.push_back({name, work.forward - work.attention, work.attention});
  inspector_.publish_check("flops", {compare_step(*config_, live), "the first step's FLOPs are the config's"});
}

void Chronicle::summarise(const Farewell& farewell, std::vector<std::string> notes) {
  const Sample& totals = farewell.totals;
  for (const auto& [key, sighting] : totals.sightings) announce_unless_recent(key, sighting, unix_time());

  SummaryRecord summary{throughput_of(totals)};
  summary.steps = totals.last_step - totals.first_step + 1;
  summary.ranks = ranks_if_not_all(totals);
  summary.wall_seconds = farewell.wall_seconds;
  summary.goodput = std::min(totals.seconds / farewell.wall_seconds, 1.0);
  if (summary.tokens) summary.wall_tokens_per_second = ratio(*summary.tokens, farewell.wall_seconds);
  for (const auto& [name, pause] : farewell.pauses) summary.pauses[name] = {pause.seconds, pause.flops};
  summary.host_memory = if_known(farewell.host_memory);
  summary.device_memory = if_known(farewell.device_memory);
  for (const auto& [name, work] : farewell.modules)
    summary.modules.push_back({name, work.parameters, work.forward, work.backward});
  summary.experts = expert_records(farewell.expert_tokens);
  for (const Farewell::Rank& rank : farewell.busiest) {
    const auto waiting = totals.ranks_seeing_waits > 0 ? std::optional(rank.waiting) : std::nullopt;
    summary.by_rank.push_back(
        {rank.rank, inspector_.assembly().host_of(rank.rank), rank.steps, rank.seconds, waiting, rank.model_flops});
  }
  std::ranges::sort(summary.by_rank, {}, &RankRecord::rank);
  summary.uncounted = farewell.uncounted;
  summary.notes = std::move(notes);
  if (farewell.unread_masks > 0) {
    summary.notes.push_back(
        fmt::format("{} had a mask tensor, which is never read, and counted in full. Declare the "
                    "mask with apex_hooks::AttentionMask",
                    plural(farewell.unread_masks, "attention call")));
  }
  if (summary.ranks) {
    summary.notes.push_back(fmt::format("these figures cover {} of the job's {}: the rest were not heard from",
                                        *summary.ranks, plural(inspector_.assembly().size(), "rank")));
  }
  inspector_.publish(std::move(summary));
}

}  // namespace apex_hooks
