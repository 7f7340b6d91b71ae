#include "distributed/startup/agreement.h"

#include <algorithm>
#include <array>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <xxhash.h>

#include "common/names.h"
#include "distributed/grid.h"
#include "distributed/launcher.h"

namespace apex_hooks {
namespace {

// The part of a long value, such as a whole config file, around its first difference from `other`.
std::string excerpt(const std::string& value, const std::string& other) {
  constexpr std::size_t kWidth = 80;
  const auto same = static_cast<std::size_t>(std::ranges::mismatch(value, other).in1 - value.begin());
  const std::size_t start = value.size() <= kWidth ? 0 : same - std::min(same, kWidth / 2);
  std::string part = value.substr(start, kWidth);
  std::ranges::replace(part, '\n', ' ');
  return fmt::format("{}{}{}", start > 0 ? "..." : "", value.empty() ? "(none)" : part,
                     start + kWidth < value.size() ? "..." : "");
}

Findings find_shared_places(Assembly& assembly, const Grid& grid) {
  // The places are the ranks in another order if, and only if, their hashes have the same sum.
  const auto hash = [](int value) { return static_cast<std::int64_t>(XXH3_64bits(&value, sizeof value) >> 24); };
  std::array difference = {hash(grid.place(kAllAxes)) - hash(assembly.rank())};
  assembly.sum("places", difference);
  if (difference[0] == 0) return {};

  std::vector<Layout::Axis> place = grid.axes();
  for (auto& [name, coordinate] : place) coordinate = grid.place(axis_named(name));
  Ballot ballot = assembly.vote("places", {{"place", describe(place)}});
  const auto& [taken, ranks] = *majority(ballot["place"]);
  return {{.what = fmt::format("{} have the same place in the layout: {}", ranks.to_string(), taken),
           .fix = "give each axis the communicator of the ranks that differ along that axis alone",
           .where = assembly.locate(ranks)}};
}

}  // namespace

Findings find_disagreements(Assembly& assembly, const std::string& kind, const Settings& own, const std::string& fix) {
  Ballot ballot = assembly.vote(kind, {own.begin(), own.end()});
  Votes lacking;
  for (const auto& [name, answers] : ballot) {
    if (!own.contains(name)) lacking.emplace_back(name, "");
  }
  for (auto& [name, answers] : assembly.vote(kind, lacking)) ballot[name][""] |= answers[""];

  constexpr std::size_t kMostFindings = 16;
  Findings findings;
  for (const auto& [name, answers] : ballot) {
    const auto& [usual, most] = *majority(answers);
    for (const auto& [value, ranks] : answers) {
      if (value == usual || findings.size() == kMostFindings) continue;
      findings.push_back({.what = fmt::format("the ranks disagree on the {} {}", kind, name),
                          .expected = fmt::format("{}, as on {}", excerpt(usual, value), most.to_string()),
                          .got = excerpt(value, usual),
                          .fix = fix,
                          .where = assembly.locate(ranks)});
    }
  }
  return findings;
}

Findings find_launcher_mismatch(Assembly& assembly) {
  Findings own;
  const auto launcher = find_launcher();
  if (const int world = assembly.group().world_size(); launcher && launcher->size > world) {
    own.push_back({.what = "the ranks that the launcher started cannot see each other",
                   .expected = fmt::format("{}, from {}", plural(launcher->size, "rank"), launcher->size_variable),
                   .got = fmt::format("a world of {}", plural(world, "rank")),
                   .fix = "the launcher and the library probably come from different MPI builds: use this MPI's own "
                          "mpirun, or srun --mpi=pmix. If the ranks are unrelated, pass --apex-group self"});
  }
  return assembly.share("launcher", own);
}

Findings find_layout_faults(Assembly& assembly, const Layout& layout) {
  Findings findings = assembly.share("layout", validate(layout, assembly.size()));
  if (!findings.empty()) return findings;

  const Grid grid(layout, assembly.rank(), assembly.size());
  std::set<std::string> ties;
  for (const auto& [name, other] : layout.ties()) ties.insert(fmt::format("{} = {}", name, other));
  findings = find_disagreements(assembly, "layout's",
                                {{"axes", describe(grid.axes())}, {"ties", fmt::format("{}", fmt::join(ties, ", "))}},
                                "declare the same axes and ties on every rank");
  return findings.empty() ? find_shared_places(assembly, grid) : findings;
}

}  // namespace apex_hooks
