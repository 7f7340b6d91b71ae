#include "distributed/steps/sample.h"

#include <algorithm>
#include <iterator>
#include <tuple>

namespace apex_hooks {
namespace {

void add_if_given(std::int64_t& sum, std::int64_t more) {
  if (more != Amount::kNotGiven) sum = std::max<std::int64_t>(sum, 0) + more;
}

// These two add up in both directions.
void add_sums(Sample& into, const Sample& more) {
  into.ended = std::max(into.ended, more.ended);
  into.last_step = std::max(into.last_step, more.last_step);
  into.tokens += more.tokens;
  into.samples += more.samples;
  into.loss += more.loss;
  into.flops += more.flops;
  into.at_peak += more.at_peak;
  into.rank_seconds += more.rank_seconds;
  into.waiting += more.waiting;
  add_by_key(into.phases, more.phases);
  into.mpi_calls += more.mpi_calls;
  into.mpi_bytes += more.mpi_bytes;
  into.mpi_seconds += more.mpi_seconds;
}

void add_details(Sample& into, const Sample& more) {
  add_by_key(into.metrics, more.metrics);
  merge(into.sightings, more.sightings);
  into.first.tokens += more.first.tokens;
  into.first.samples += more.first.samples;
  into.first.masked += more.first.masked;
  add_by_key(into.first.modules, more.first.modules);
  into.letters.insert(into.letters.end(), more.letters.begin(), more.letters.end());
}

// Equal imprints become one. A few different ones are enough to name a rank, however many there are.
void join_imprints(std::vector<Imprint>& ours, const std::vector<Imprint>& theirs) {
  constexpr std::ptrdiff_t kMostVariants = 4;
  const auto slice = [](const Imprint& imprint) { return std::pair(imprint.step, imprint.shard); };
  const auto content = [&](const Imprint& imprint) { return std::pair(slice(imprint), imprint.hash); };
  const auto add_holders = [](Imprint& imprint, const Imprint& same) {
    imprint.rank = std::min(imprint.rank, same.rank);
    imprint.ranks += same.ranks;
  };
  if (std::ranges::equal(ours, theirs, {}, content, content)) {  // as among healthy replicas: nothing need be copied
    for (std::size_t i = 0; i < ours.size(); ++i) add_holders(ours[i], theirs[i]);
    return;
  }

  std::vector<Imprint> all;
  std::ranges::merge(ours, theirs, std::back_inserter(all), {}, slice, slice);

  std::vector<Imprint> kept;
  for (Imprint& imprint : all) {
    const auto variants = std::ranges::equal_range(kept, slice(imprint), {}, slice);
    if (const auto same = std::ranges::find(variants, imprint.hash, &Imprint::hash); same != variants.end()) {
      add_holders(*same, imprint);
    } else if (std::ssize(variants) < kMostVariants) {
      kept.push_back(std::move(imprint));
    }
  }
  ours = std::move(kept);
}

}  // namespace

Amount Amount::of(std::optional<std::int64_t> given, const Grid& grid) {
  if (!given || grid.place(kTensor) != 0) return {};
  const int stage = grid.place(kPipeline);
  return {stage == 0 ? *given : kNotGiven, stage == grid.size(kPipeline) - 1 ? *given : kNotGiven};
}

Amount& Amount::operator+=(const Amount& more) {
  add_if_given(on_first_stage, more.on_first_stage);
  add_if_given(on_last_stage, more.on_last_stage);
  return *this;
}

std::optional<std::int64_t> Amount::value() const {
  // A stage that says 0 while the other says more has only left the counting to it.
  const std::int64_t counted = on_first_stage > 0 ? on_first_stage : std::max(on_first_stage, on_last_stage);
  return counted == kNotGiven ? std::nullopt : std::optional(counted);
}

Mean& Mean::operator+=(const Mean& more) {
  sum += more.sum;
  weight += more.weight;
  terms += more.terms;
  return *this;
}

LossMean LossMean::of(double loss, std::optional<std::int64_t> tokens, std::optional<std::int64_t> samples) {
  const auto by = [&](auto weight) { return weight ? Mean::of(loss, static_cast<double>(*weight)) : Mean{}; };
  return {by(tokens), by(samples), Mean::of(loss)};
}

LossMean& LossMean::operator+=(const LossMean& more) {
  by_tokens += more.by_tokens;
  by_samples += more.by_samples;
  equally += more.equally;
  return *this;
}

std::optional<double> LossMean::value() const {
  for (const Mean& mean : {by_tokens, by_samples, equally}) {
    if (mean.terms == equally.terms && mean.weight > 0) return mean.value();
  }
  return std::nullopt;
}

[[gnu::hot]] AtPeak& AtPeak::operator+=(const AtPeak& more) {
  model += more.model;
  repeated += more.repeated;
  masked += more.masked;
  return *this;
}

void merge(Sightings& into, const Sightings& more) {
  constexpr std::size_t kMostSightings = 32;
  for (const auto& [key, sighting] : more) {
    if (into.size() >= kMostSightings && !into.contains(key) && key != sighting.kind) continue;
    Sighting& kept = into.try_emplace(key, sighting).first->second;
    if (std::tie(sighting.step, sighting.rank) < std::tie(kept.step, kept.rank)) kept = sighting;
  }
}

ModuleWork& ModuleWork::operator+=(const ModuleWork& more) {
  parameters += more.parameters;
  forward += more.forward;
  backward += more.backward;
  attention += more.attention;
  return *this;
}

void Sample::append_totals(const Sample& later) {
  add_sums(*this, later);
  if (later.seconds > seconds) slowest_rank = later.slowest_rank;
  seconds += later.seconds;
  ranks = std::max(ranks, later.ranks);
  devices = std::max(devices, later.devices);
  ranks_seeing_waits = std::max(ranks_seeing_waits, later.ranks_seeing_waits);
  ranks_seeing_mpi = std::max(ranks_seeing_mpi, later.ranks_seeing_mpi);
}

void Sample::append(const Sample& later) {
  append_totals(later);
  add_details(*this, later);
  for (const auto& [stage, next] : later.busy) {
    const auto [entry, is_new] = busy.try_emplace(stage, next);
    if (is_new) continue;
    if (next.most > entry->second.most) entry->second.rank = next.rank;
    entry->second.most += next.most;
    entry->second.total += next.total;
  }
  imprints.insert(imprints.end(), later.imprints.begin(), later.imprints.end());
}

void Sample::join(const Sample& others) {
  add_sums(*this, others);
  add_details(*this, others);
  if (others.seconds > seconds) std::tie(seconds, slowest_rank) = std::tie(others.seconds, others.slowest_rank);
  ranks += others.ranks;
  devices += others.devices;
  ranks_seeing_waits += others.ranks_seeing_waits;
  ranks_seeing_mpi += others.ranks_seeing_mpi;
  for (const auto& [stage, theirs] : others.busy) {
    const auto [entry, is_new] = busy.try_emplace(stage, theirs);
    if (is_new) continue;
    Busy& ours = entry->second;
    if (theirs.most > ours.most) std::tie(ours.most, ours.rank) = std::tie(theirs.most, theirs.rank);
    ours.total += theirs.total;
    ours.ranks += theirs.ranks;
  }
  join_imprints(imprints, others.imprints);
}

}  // namespace apex_hooks
