// The log's schema: each field's name and place, stated once for the writer and the reader.
//
//   field(name, member)                  always written
//   field.unless(usual, name, member)    left out where it has the usual value
//   field.derived(name, value)           written, and not read back
#pragma once

#include <array>
#include <concepts>
#include <string_view>
#include <type_traits>

#include <apex_hooks/records.h>

namespace apex_hooks {

inline constexpr std::string_view kTypeField = "type";
inline constexpr std::string_view kSchemaField = "schema";
inline constexpr std::string_view kRunIdField = "run_id";

/// In the order of Record's alternatives.
inline constexpr std::array<std::string_view, std::variant_size_v<Record>> kRecordTypes = {
    "run", "check", "parameters", "step", "event", "summary"};

/// `Type`, const for the writer and not for the reader.
template <class T, class Type>
concept Is = std::same_as<std::remove_const_t<T>, Type>;

void fields(auto& field, Is<Peaks> auto& peaks) {
  for (std::size_t i = 0; i < peaks.size(); ++i) field(kArithmeticNames[i], peaks[i]);
}

void fields(auto& field, Is<PeakRecord> auto& peak) {
  field("source", peak.source);
  field("unit", peak.unit);
  field("devices", peak.devices);
  field("flops_per_second", peak.flops_per_second);
}

void fields(auto& field, Is<RunRecord> auto& run) {
  field.derived(kSchemaField, kLogSchema);
  field("ranks", run.ranks);
  field("hosts", run.hosts);
  field("layout", run.layout);
  field("device", run.device);
  field("peak", run.peak);
  field("versions", run.versions);
  field("started", run.started);
  field("first_step", run.first_step);
}

void fields(auto& field, Is<CheckRecord> auto& check) {
  field("name", check.name);
  field("status", check.status);
  field("message", check.message);
}

void fields(auto& field, Is<Holdings> auto& holdings) {
  field("elements", holdings.elements);
  field("bytes", holdings.bytes);
}

void fields(auto& field, Is<ParametersRecord> auto& parameters) {
  field("total", parameters.counts.total);
  field("trainable", parameters.counts.trainable);
  field("active", parameters.counts.active);
  field("idle", parameters.counts.idle);
  field("modules", parameters.modules);
  field("least", parameters.least);
  field("most", parameters.most);
  field("rotation_steps", parameters.rotation_steps);
}

void fields(auto& field, Is<WideFlops> auto& flops) {
  field("forward", flops.forward);
  field("backward", flops.backward);
  field.derived("model", flops.model());
  field("recompute", flops.recompute);
  field("duplicate", flops.duplicate);
  field("masked", flops.masked);
  field("no_grad", flops.no_grad);
}

void fields(auto& field, Is<TimeSplit> auto& time) {
  field("compute", time.compute);
  field("waiting", time.waiting);
  field("phases", time.phases);
}

void fields(auto& field, Is<MpiTraffic> auto& mpi) {
  field("calls", mpi.calls);
  field("bytes", mpi.bytes);
  field("seconds", mpi.seconds);
}

void throughput_fields(auto& field, auto& throughput) {
  field("seconds", throughput.seconds);
  field("tokens", throughput.tokens);
  field("samples", throughput.samples);
  field("tokens_per_second", throughput.tokens_per_second);
  field("flops", throughput.flops);
  field("flops_per_second", throughput.flops_per_second);
  field("mfu", throughput.mfu);
  field("hfu", throughput.hfu);
  field("mfu_full_attention", throughput.mfu_full_attention);
  field("time", throughput.time);
  field("mpi", throughput.mpi);
}

void fields(auto& field, Is<StepRecord> auto& step) {
  field("step", step.step);
  field.unless(1, "steps", step.steps);
  field.unless(std::nullopt, "ranks", step.ranks);
  field("loss", step.loss);
  throughput_fields(field, step);
  field("slowest_rank", step.slowest_rank);
  field("busiest_rank", step.busiest_rank);
  field("metrics", step.metrics);
  field("ended", step.ended);
}

void fields(auto& field, Is<EventRecord> auto& event) {
  field("kind", event.kind);
  field("step", event.step);
  field("rank", event.rank);
  field("host", event.host);
  field("message", event.message);
}

void fields(auto& field, Is<ModuleRecord> auto& module) {
  field("name", module.name);
  field("parameters", module.parameters);
  field("forward", module.forward);
  field("backward", module.backward);
}

void fields(auto& field, Is<ExpertRecord> auto& expert) {
  field("name", expert.name);
  field("tokens", expert.tokens);
}

void fields(auto& field, Is<RankRecord> auto& rank) {
  field("rank", rank.rank);
  field("host", rank.host);
  field("steps", rank.steps);
  field("seconds", rank.seconds);
  field("waiting", rank.waiting);
  field("model_flops", rank.model_flops);
}

void fields(auto& field, Is<PauseRecord> auto& pause) {
  field("seconds", pause.seconds);
  field("flops", pause.flops);
}

void fields(auto& field, Is<MemoryPeak> auto& memory) {
  field("bytes", memory.bytes);
  field("rank", memory.rank);
}

void fields(auto& field, Is<SummaryRecord> auto& summary) {
  field("steps", summary.steps);
  field.unless(std::nullopt, "ranks", summary.ranks);
  throughput_fields(field, summary);
  field("wall_seconds", summary.wall_seconds);
  field("goodput", summary.goodput);
  field("wall_tokens_per_second", summary.wall_tokens_per_second);
  field("pauses", summary.pauses);
  field("host_memory", summary.host_memory);
  field("device_memory", summary.device_memory);
  field("modules", summary.modules);
  field("experts", summary.experts);
  field("by_rank", summary.by_rank);
  field("uncounted", summary.uncounted);
  field("notes", summary.notes);
}

/// A map, or a list of pairs that keeps its order: either is a JSON object.
template <class T>
concept NamedValues = requires(T values) { values.begin()->second; };

}  // namespace apex_hooks
