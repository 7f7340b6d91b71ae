#include "distributed/startup/declared.h"

#include <algorithm>
#include <cctype>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "common/names.h"
#include "distributed/startup/combine.h"

namespace apex_hooks {
namespace {

constexpr std::size_t kMostFindings = 8;

std::vector<std::string> names_in(const Placement& placement) {
  std::vector<std::string> names;
  for (const Placed& placed : placement.placed) {
    names.push_back(placed.holding.name);
    names.insert(names.end(), placed.holding.aliases.begin(), placed.holding.aliases.end());
    if (!placed.flat) continue;
    for (const Piece& piece : placed.pieces) names.push_back(piece.name);
  }
  return names;
}

// "layer*.fc*" for "layer12.fc1". family_of() keeps such names apart, and there can be too many of them to send.
std::string without_numbers(const std::string& name) {
  std::string folded;
  for (const char letter : name) {
    if (std::isdigit(static_cast<unsigned char>(letter)) == 0) {
      folded += letter;
    } else if (!folded.ends_with('*')) {
      folded += '*';
    }
  }
  return folded;
}

// What the ranks along one axis hold under one name.
struct Shards {
  std::uint64_t digest = 0;
  int ranks = 1;
  bool identical = true;

  template <class Archive>
  void serialize(Archive& archive, unsigned /*version*/) {
    archive & digest & ranks & identical;
  }
};

using ShardsByAxisAndName = std::map<std::pair<Axes, std::string>, Shards>;

// Only the line of ranks through the first one of each stage speaks for an axis: the others hold its replicas, or
// other parts of the same tensors. Past a limit, tensors are compared a family at a time, to bound the bytes sent.
ShardsByAxisAndName own_shards(const Placement& placement, const Grid& grid) {
  constexpr std::size_t kMostNames = 2048;
  ShardsByAxisAndName shards;
  for (Axes axis = 1; axis <= kPipeline; axis <<= 1U) {
    if (grid.size(axis) == 1 || grid.place(kStageAxes & ~axis) != 0) continue;
    std::map<std::string, std::uint64_t> digests;
    for (const auto& [holding, split, tie, pieces, flat_elements, flat] : placement.placed) {
      const bool is_split = axis == kPipeline ? tie.empty() : (split & axis) != 0;
      if (!is_split || !holding.fingerprint || holding.constant || holding.elements == 0) continue;
      const std::string name = placement.placed.size() > kMostNames ? without_numbers(holding.name) : holding.name;
      if (digests.size() < kMostNames || digests.contains(name)) digests[name] += *holding.fingerprint;
    }
    const int stage = axis == kPipeline ? 0 : grid.place(kPipeline);
    for (const auto& [name, digest] : digests) shards[{axis, fmt::format("{} {}", stage, name)}] = {.digest = digest};
  }
  return shards;
}

}  // namespace

Findings find_unmatched_globs(Assembly& assembly, const Placement& placement, const Declarations& declarations) {
  Votes votes;
  for (const std::string& glob : placement.unmatched) votes.emplace_back(glob, "");
  const Ballot doubted = assembly.vote("declarations", votes);
  if (doubted.empty()) return {};

  votes.clear();
  for (const std::string& glob : declarations.globs()) {
    if (doubted.contains(glob) && !placement.unmatched.contains(glob)) votes.emplace_back(glob, "");
  }
  const Ballot vouched = assembly.vote("declarations", votes);

  std::vector<std::string> unmatched;
  for (const auto& [glob, answers] : doubted) {
    if (!vouched.contains(glob) && unmatched.size() < kMostFindings) unmatched.push_back(glob);
  }
  if (unmatched.empty()) return {};

  votes.clear();
  for (const std::string& glob : unmatched) {
    for (std::string& name : nearest_names(glob, names_in(placement))) votes.emplace_back(glob, std::move(name));
  }
  Ballot candidates = assembly.vote("declarations", votes);
  Findings findings;
  for (const std::string& glob : unmatched) {
    std::vector<std::string> names;
    for (const auto& [name, ranks] : candidates[glob]) names.push_back(name);
    findings.push_back(
        {.what = fmt::format("'{}' matches no parameter on any rank", glob),
         .fix = names.empty() ? "register the model's parameters before attach()"
                              : fmt::format("the nearest names are {}", fmt::join(nearest_names(glob, names), ", "))});
  }
  return findings;
}

Findings find_identical_shards(Assembly& assembly, const Placement& placement, const Grid& grid) {
  const auto merge = [](ShardsByAxisAndName& into, const ShardsByAxisAndName& more) {
    for (const auto& [key, theirs] : more) {
      const auto [ours, is_new] = into.try_emplace(key, theirs);
      if (is_new) continue;
      ours->second.identical &= theirs.identical && theirs.digest == ours->second.digest;
      ours->second.ranks += theirs.ranks;
    }
  };
  std::map<Axes, std::vector<std::string>> names_by_axis;
  for (const auto& [key, shards] : combine(assembly, "shards", own_shards(placement, grid), merge)) {
    const auto& [axis, stage_and_name] = key;
    if (!shards.identical || shards.ranks < grid.size(axis)) continue;
    names_by_axis[axis].push_back(stage_and_name.substr(stage_and_name.find(' ') + 1));
  }

  Findings findings;
  for (const auto& [axis, names] : names_by_axis) {
    findings.push_back(
        {.status = Status::warn,
         .what = fmt::format("the shards of {}{} are identical on all {} ranks along '{}'", names.front(),
                             names.size() > 1 ? fmt::format(" and of {} more", names.size() - 1) : "", grid.size(axis),
                             names_of(axis)),
         .fix = fmt::format("if they are copies, they are being counted {} times: {}. If they are parts, seed each "
                            "rank's part differently",
                            grid.size(axis), axis == kPipeline ? "declare the tie" : "remove the split")});
  }
  return findings;
}

}  // namespace apex_hooks
