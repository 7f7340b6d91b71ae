#include "distributed/startup/replicas.h"

#include <algorithm>
#include <map>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <xxhash.h>

#include "common/names.h"
#include "distributed/startup/combine.h"

namespace apex_hooks {
namespace {

// What replicas must agree in.
struct Traits {
  std::vector<std::int64_t> shape;
  std::string dtype;
  bool trainable = false;
  std::uint64_t fingerprint = 0;
  std::int64_t elements = 0;

  bool operator==(const Traits&) const = default;
  template <class Archive>
  void serialize(Archive& archive, unsigned /*version*/) {
    archive & shape & dtype & trainable & fingerprint & elements;
  }
};

using Listing = std::map<std::string, Traits>;

std::string question_for(const ReplicaSet& set) { return fmt::format("{} {}", set.id, set.shard); }

std::uint64_t digest_of(const Holding& holding, const std::string& name) {
  std::uint64_t digest = holding.fingerprint.value_or(0) + (holding.trainable ? 1 : 0);
  digest = XXH3_64bits_withSeed(name.data(), name.size(), digest);
  digest = XXH3_64bits_withSeed(holding.dtype.data(), holding.dtype.size(), digest);
  return XXH3_64bits_withSeed(holding.shape.data(), holding.shape.size() * sizeof(std::int64_t), digest);
}

const std::string& name_in(const ReplicaSet& set, const Holding& holding) { return set.tie ? set.id : holding.name; }

// A sum, so that the order in which a rank registered its parameters does not matter.
std::string digest_of(const ReplicaSet& set, const Placement& placement) {
  std::uint64_t sum = 0;
  for (const std::size_t member : set.members) {
    const Holding& holding = placement.placed[member].holding;
    sum += digest_of(holding, name_in(set, holding));
  }
  return fmt::format("{:016x}", sum);
}

Listing listing_of(const ReplicaSet& set, const Placement& placement) {
  Listing listing;
  for (const std::size_t member : set.members) {
    const Holding& holding = placement.placed[member].holding;
    listing[name_in(set, holding)] = {holding.shape, holding.dtype, holding.trainable, holding.fingerprint.value_or(0),
                                      holding.elements};
  }
  return listing;
}

std::string size_of(const Listing& listing) {
  std::int64_t elements = 0;
  for (const auto& [name, traits] : listing) elements += traits.elements;
  return fmt::format("{} of {}", plural(std::ssize(listing), "tensor"), plural(elements, "element"));
}

std::string first_lacking(const Listing& listing, const Listing& from) {
  const auto lacking = std::ranges::find_if(from, [&](const auto& entry) { return !listing.contains(entry.first); });
  return lacking == from.end() ? "" : lacking->first;
}

constexpr std::string_view kOtherFixes =
    "if the ranks hold different parts, declare that with Layout::split(); if they train unrelated models, pass "
    "--apex-group self";

Finding difference_in(const std::string& name, const Traits& usual, const Traits& odd) {
  const auto in = [&](std::string_view property, std::string expected, std::string got, std::string_view fix) {
    return Finding{.what = fmt::format("the replicas of {} differ in {}", name, property),
                   .expected = std::move(expected),
                   .got = std::move(got),
                   .fix = fmt::format("{}; {}", fix, kOtherFixes)};
  };
  const auto shape = [](const Traits& traits) { return fmt::format("[{}]", fmt::join(traits.shape, ", ")); };
  const auto bytes = [](const Traits& traits) { return fmt::format("fingerprint {:016x}", traits.fingerprint); };
  if (usual.shape != odd.shape) return in("shape", shape(usual), shape(odd), "build the same model on every rank");
  if (usual.dtype != odd.dtype) return in("dtype", usual.dtype, odd.dtype, "convert the model on every rank");
  if (usual.trainable != odd.trainable) {
    return in("requires_grad", fmt::to_string(usual.trainable), fmt::to_string(odd.trainable),
              "freeze the same weights on every rank");
  }
  return in("their values", bytes(usual), bytes(odd), "broadcast the weights from one rank, or seed all ranks alike");
}

Finding difference_between(const Listing& usual, const Listing& odd) {
  const std::string extra = first_lacking(usual, odd);
  const std::string missing = first_lacking(odd, usual);
  if (!extra.empty() || !missing.empty()) {
    return {.what = "the replicas hold different parameters",
            .expected = size_of(usual),
            .got = size_of(odd) + (extra.empty() ? "" : ", with " + extra) +
                   (missing.empty() ? "" : ", without " + missing),
            .fix = fmt::format("build the same model on every rank; {}", kOtherFixes)};
  }
  std::vector<std::string> names;
  for (const auto& [name, traits] : usual) {
    if (traits != odd.at(name)) names.push_back(name);
  }
  if (names.empty()) return {.what = "a rank holds two different tensors that are declared to be one weight"};
  // A wrong shape or type is the likelier cause of any other difference, so it is named first.
  std::ranges::stable_partition(names, [&](const std::string& name) {
    return usual.at(name).shape != odd.at(name).shape || usual.at(name).dtype != odd.at(name).dtype;
  });
  Finding finding = difference_in(names.front(), usual.at(names.front()), odd.at(names.front()));
  if (names.size() > 1) {
    finding.what += fmt::format(" ({} too: {}{})",
                                names.size() == 2 ? "another differs" : fmt::format("{} more differ", names.size() - 1),
                                names[1], names.size() > 2 ? ", ..." : "");
  }
  return finding;
}

// The ranks that should agree and do not. Each side is shown by its lowest rank.
struct Dispute {
  std::string question;
  RankSet most;
  RankSet odd;
  RankSet all_odd;
};

// Without the ranks behind each digest, which for replicas that are spread over the job take as many bytes as ranks.
std::set<std::string> disputed_questions(Assembly& assembly, const Votes& votes) {
  constexpr std::size_t kMostDisputes = 4;
  using Digests = std::set<std::string>;
  std::map<std::string, Digests> own;
  for (const auto& [question, digest] : votes) own[question].insert(digest);
  const auto until_they_differ = [](Digests& into, const Digests& more) {
    if (into.size() == 1) into.insert(more.begin(), more.end());
  };
  std::set<std::string> disputed;
  for (const auto& [question, digests] : combine_by_key(assembly, "replicas", own, until_they_differ)) {
    if (digests.size() > 1) disputed.insert(question);
  }
  return first_of_all(assembly, "disputes", std::move(disputed), kMostDisputes);
}

std::vector<Dispute> disputes_in(const Ballot& digests) {
  std::vector<Dispute> disputes;
  for (const auto& [question, answers] : digests) {
    Answers others = answers;
    Dispute dispute{.question = question, .most = others.extract(majority(others)).mapped()};
    dispute.odd = majority(others)->second;
    std::vector<RankSet> sides;
    sides.reserve(others.size());
    for (auto& [digest, ranks] : others) sides.push_back(std::move(ranks));
    dispute.all_odd = RankSet::union_of(sides);
    disputes.push_back(std::move(dispute));
  }
  return disputes;
}

}  // namespace

std::vector<ReplicaSet> replica_sets(const Placement& placement, const Grid& grid) {
  std::map<Axes, ReplicaSet> by_split;
  const Axes spread = grid.spread() & kStageAxes;
  for (Axes split = 0; split < spread; ++split) {
    if ((split & ~spread) != 0) continue;
    by_split[split] = {.id = fmt::format("split {:02}", split),
                       .shard = grid.place(split | kPipeline),
                       .shards = grid.size(split | kPipeline)};
  }
  std::vector<ReplicaSet> sets;
  for (std::size_t i = 0; i < placement.placed.size(); ++i) {
    const Placed& placed = placement.placed[i];
    if (const auto set = by_split.find(placed.split); set != by_split.end()) set->second.members.push_back(i);
    if (placed.tie.empty()) continue;
    sets.push_back({"the tied weight " + placed.tie, grid.place(placed.split), grid.size(placed.split), true, {i}});
  }
  for (auto& [split, set] : by_split) sets.push_back(std::move(set));
  return sets;
}

Findings find_replica_mismatches(Assembly& assembly, const Placement& placement, const Grid& grid) {
  const std::vector<ReplicaSet> sets = replica_sets(placement, grid);
  Votes votes;
  for (const ReplicaSet& set : sets) votes.emplace_back(question_for(set), digest_of(set, placement));
  const std::set<std::string> disputed = disputed_questions(assembly, votes);
  if (disputed.empty()) return {};

  std::erase_if(votes, [&](const auto& vote) { return !disputed.contains(vote.first); });
  const std::vector<Dispute> disputes = disputes_in(assembly.vote("sides", votes));

  votes.clear();
  for (const Dispute& dispute : disputes) {
    if (assembly.rank() != dispute.most.lowest() && assembly.rank() != dispute.odd.lowest()) continue;
    for (const ReplicaSet& set : sets) {
      if (question_for(set) == dispute.question)
        votes.emplace_back(dispute.question, encode(listing_of(set, placement)));
    }
  }
  const Ballot listings = assembly.vote("replicas in detail", votes);

  Findings findings;
  for (const Dispute& dispute : disputes) {
    const Answers& answers = listings.at(dispute.question);
    const auto usual = std::ranges::find_if(
        answers, [&](const auto& answer) { return answer.second.contains(dispute.most.lowest()); });
    const auto odd = std::ranges::find_if(answers, [&](const auto& answer) { return &answer != &*usual; });
    const auto listing = [&](auto answer) {
      return decode<Listing>((answer == answers.end() ? usual : answer)->first);
    };
    Finding finding = difference_between(listing(usual), listing(odd));
    finding.expected += fmt::format(", as on {}", dispute.most.to_string());
    if (dispute.odd.size() < dispute.all_odd.size()) finding.got += fmt::format(", on {}", dispute.odd.to_string());
    finding.where = assembly.locate(dispute.all_odd);
    findings.push_back(std::move(finding));
  }
  return findings;
}

}  // namespace apex_hooks
