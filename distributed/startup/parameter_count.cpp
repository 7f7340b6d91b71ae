#include "distributed/startup/parameter_count.h"

#include <algorithm>

#include <fmt/format.h>

#include "common/names.h"
#include "distributed/startup/combine.h"

namespace apex_hooks {

template <class Archive>
void serialize(Archive& archive, JobParameters::Held& held, unsigned /*version*/) {
  archive & held.elements & held.bytes;
}

namespace {

constexpr std::size_t kMostTopModules = 64;
constexpr std::string_view kOtherModules = "(other)";

// What the ranks settle first, so that their all-reduce has the same slots everywhere.
struct Agenda {
  using Order = std::pair<int, std::size_t>;  // the pipeline stage, and the position within it
  using Fraction = std::pair<std::int64_t, std::int64_t>;

  std::map<std::string, Order> top_modules;
  std::map<std::string, std::pair<int, std::string>> tie_owners;  // the stage and name that count each tied weight
  std::map<Fraction, std::size_t> expert_slots;                   // by "active of"
  JobParameters::Held least;
  JobParameters::Held most;

  template <class Archive>
  void serialize(Archive& archive, unsigned /*version*/) {
    archive & top_modules & tie_owners & expert_slots & least & most;
  }
};

template <class Map>
void keep_least(Map& map, const typename Map::key_type& key, const typename Map::mapped_type& value) {
  auto& kept = map.try_emplace(key, value).first->second;
  kept = std::min(kept, value);
}

void merge(Agenda& into, const Agenda& more) {
  for (const auto& [name, order] : more.top_modules) keep_least(into.top_modules, name, order);
  for (const auto& [tie, owner] : more.tie_owners) keep_least(into.tie_owners, tie, owner);
  into.expert_slots.insert(more.expert_slots.begin(), more.expert_slots.end());
  into.least = {std::min(into.least.elements, more.least.elements), std::min(into.least.bytes, more.least.bytes)};
  into.most = {std::max(into.most.elements, more.most.elements), std::max(into.most.bytes, more.most.bytes)};
}

std::string top_module_of(const Piece& piece) { return piece.name.substr(0, piece.name.find('.')); }

Agenda own_agenda(const Placement& placement, int stage) {
  Agenda agenda;
  for (const Placed& placed : placement.placed) {
    agenda.most.bytes += placed.holding.bytes;
    for (const Piece& piece : placed.pieces) {
      agenda.most.elements += piece.elements;
      if (agenda.top_modules.size() < kMostTopModules) {
        agenda.top_modules.try_emplace(top_module_of(piece), stage, agenda.top_modules.size());
      }
      if (!piece.said.tie.empty()) keep_least(agenda.tie_owners, piece.said.tie, {stage, piece.name});
      if (const auto* experts = piece.said.experts) agenda.expert_slots[{experts->active, experts->of}];
    }
  }
  agenda.least = agenda.most;
  return agenda;
}

std::vector<std::string> top_modules_in_order(const Agenda& agenda) {
  std::vector<std::string> names;
  names.reserve(agenda.top_modules.size() + 1);
  for (const auto& [name, order] : agenda.top_modules) names.push_back(name);
  std::ranges::stable_sort(names, {}, [&](const std::string& name) { return agenda.top_modules.at(name); });
  names.resize(std::min(names.size(), kMostTopModules));
  names.emplace_back(kOtherModules);
  return names;
}

bool counts_here(const Piece& piece, const Agenda& agenda, const Grid& grid) {
  if (grid.place(kStageAxes & ~piece.said.split) != 0) return false;
  return piece.said.tie.empty() || agenda.tie_owners.at(piece.said.tie) == std::pair(grid.place(kPipeline), piece.name);
}

// Over all ranks this is zero, if the shards of each flat buffer are equal and cover it.
std::int64_t flat_shortfall(const Placed& placed) {
  std::int64_t shortfall = placed.flat_elements;
  for (const Piece& piece : placed.pieces) shortfall -= placed.flat ? piece.elements : 0;
  return shortfall;
}

}  // namespace

JobParameters count_job_parameters(Assembly& assembly, const Placement& placement, const Grid& grid) {
  Agenda agenda = combine(assembly, "parameters", own_agenda(placement, grid.place(kPipeline)), merge);
  JobParameters job{.least = agenda.least, .most = agenda.most};

  constexpr std::size_t kTotal = 0, kTrainable = 1, kShortfall = 2;
  std::size_t slots = kShortfall + 1;
  for (auto& [fraction, slot] : agenda.expert_slots) slot = slots++;
  const std::vector<std::string> modules = top_modules_in_order(agenda);
  std::map<std::string, std::size_t> module_slots;
  for (const std::string& name : modules) module_slots[name] = slots++;

  std::vector<std::int64_t> sums(slots);
  for (const Placed& placed : placement.placed) {
    sums[kShortfall] += flat_shortfall(placed);
    for (const Piece& piece : placed.pieces) {
      if (!counts_here(piece, agenda, grid)) continue;
      sums[kTotal] += piece.elements;
      sums[kTrainable] += placed.holding.trainable ? piece.elements : 0;
      if (const auto* rule = piece.said.experts) sums[agenda.expert_slots[{rule->active, rule->of}]] += piece.elements;
      const auto module = module_slots.find(top_module_of(piece));
      sums[module != module_slots.end() ? module->second : slots - 1] += piece.elements;
      job.counted_here[std::string(module_of(piece.name))] += piece.elements;
    }
  }
  assembly.sum("parameters", sums);

  job.counts = {.total = sums[kTotal], .trainable = sums[kTrainable]};
  for (const auto& [fraction, slot] : agenda.expert_slots) {
    job.counts.idle += RoutedExperts{.active = fraction.first, .of = fraction.second}.idle_part(sums[slot]);
  }
  job.counts.active = job.counts.total - job.counts.idle;
  for (const std::string& name : modules) {
    if (const std::int64_t elements = sums[module_slots[name]]; elements > 0)
      job.top_modules.emplace_back(name, elements);
  }
  if (sums[kShortfall] != 0) {
    job.findings = {{.what = fmt::format("the shards of the flat buffers miss their declared sizes by {}",
                                         plural(std::abs(sums[kShortfall]), "element")),
                     .fix = "pad each buffer so that its shards are equal, and declare its size without the padding; "
                            "for uneven shards with no padding, use Layout::split()"}};
  }
  return job;
}

ElementsByModule gather_modules(Assembly& assembly, const ElementsByModule& counted_here) {
  return combine(assembly, "modules", counted_here, [](ElementsByModule& into, const ElementsByModule& more) {
    for (const auto& [name, elements] : more) into[name] += elements;
  });
}

}  // namespace apex_hooks
