#include "plugin/checks/model_checks.h"

#include <fmt/format.h>

#include <apex_hooks/compare.h>
#include <apex_hooks/model.h>

#include "common/names.h"
#include "distributed/startup/combine.h"
#include "distributed/startup/declared.h"
#include "distributed/startup/replicas.h"
#include "hooks/model_checks.h"

namespace apex_hooks {
namespace {

Outcome declarations(const ModelFacts& it) {
  Findings findings = find_unmatched_globs(it.inspector.assembly(), it.placement, it.declarations);
  findings.insert(findings.end(), it.count.findings.begin(), it.count.findings.end());
  return {findings, "all that is declared fits the model"};
}

Outcome replicas(const ModelFacts& it) {
  return {find_replica_mismatches(it.inspector.assembly(), it.placement, it.grid),
          "replicas agree in name, shape, type and bytes"};
}

Outcome shards(const ModelFacts& it) {
  return {find_identical_shards(it.inspector.assembly(), it.placement, it.grid), "no split is a mere copy"};
}

Outcome finite(const ModelFacts& it) {
  return {it.inspector.on_each_rank("finite", [&] { return find_nonfinite_weights(it.parameters); }),
          "no weight is NaN or infinite"};
}

Outcome devices(const ModelFacts& it) {
  return {it.inspector.on_each_rank("devices", [&] { return find_stray_devices(it.parameters); }),
          "no weight is on a stray device"};
}

Outcome dtypes(const ModelFacts& it) {
  return {it.inspector.on_each_rank("dtypes", [&] { return find_stray_dtypes(it.parameters); }),
          "no weight has a stray type"};
}

Outcome optimizer(const ModelFacts& it) {
  if (!holds_on_any_rank(it.inspector.assembly(), "optimizer", !it.model.optimizers().empty())) return {};
  return {it.inspector.on_each_rank("optimizer", [&] { return find_unoptimized_weights(it.model, it.parameters); }),
          "no optimizer that was given leaves out a trainable weight"};
}

Outcome config(const ModelFacts& it) {
  if (it.config == nullptr) return {};
  std::vector<LiveParameters> modules;
  for (const auto& [name, elements] : gather_modules(it.inspector.assembly(), it.count.counted_here)) {
    modules.push_back({name, elements});
  }
  return {it.inspector.on_each_rank("config", [&] { return compare_parameters(*it.config, it.count.counts, modules); }),
          "the live parameters are the config's"};
}

constexpr BuiltInCheck<ModelFacts> kModelChecks[] = {
    {"declarations", declarations}, {"replicas", replicas}, {"shards", shards},       {"finite", finite},
    {"devices", devices},           {"dtypes", dtypes},     {"optimizer", optimizer}, {"config", config},
};

}  // namespace

std::span<const BuiltInCheck<ModelFacts>> model_checks() { return kModelChecks; }

Outcome check_first_batch(Assembly& assembly, const Grid& grid, const std::string& fingerprint) {
  // Context-parallel ranks may each be handed the whole batch, and cut it themselves.
  constexpr Axes kBatchAxes = kData | kShard | kExpert;
  if (grid.size(kBatchAxes) == 1) return {{}, "the job has one stream of batches"};
  const bool speaks = grid.place(kAllAxes & ~kBatchAxes) == 0;
  std::map<std::string, bool> batches;
  if (speaks) batches[fingerprint] = true;
  if (first_of_all(assembly, "batch", batches, 2).size() > 1) return {{}, "the ranks' first batches differ"};
  Ballot ballot = assembly.vote("batch", speaks ? Votes{{"batch", ""}} : Votes{});
  return {{{.status = Status::warn,
            .what = fmt::format("all {} get the same first batch", plural(grid.size(kBatchAxes), "data-parallel rank")),
            .fix = "give each rank its own part of the data, or its own seed; if this is meant, pass --apex-skip batch",
            .where = assembly.locate(ballot["batch"].begin()->second)}}};
}

}  // namespace apex_hooks
