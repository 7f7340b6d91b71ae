// Start-up, where it takes threads as ranks: drawn layouts, counted bytes and ranks that go silent.
#include <random>
#include <set>

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "distributed/startup/hardware.h"
#include "distributed/startup/links.h"
#include "tests/distributed/census.h"
#include "tests/distributed/ranks.h"
#include "tests/distributed/thread_group.h"

namespace apex_hooks::testing {
namespace {

using ::testing::HasSubstr;

TEST(RankSet, AgreesWithAPlainSet) {
  EXPECT_TRUE(rc::check([] {
    std::set<int> plain;
    RankSet ranks;
    std::vector<RankSet> each;
    for (const int rank : *rc::gen::container<std::vector<int>>(rc::gen::inRange(0, 40))) {
      plain.insert(rank);
      ranks |= each.emplace_back(rank);
    }
    RC_ASSERT(RankSet::union_of(each).to_string() == ranks.to_string());
    RC_ASSERT(ranks.size() == std::ssize(plain));
    for (int rank = 0; rank < 40; ++rank) RC_ASSERT(ranks.contains(rank) == plain.contains(rank));
  }));
}

// A whole parameter, and how a drawn job cuts it up.
struct Drawn {
  std::string name;
  std::int64_t elements;
  std::vector<std::string> split;
  int stage;
  bool trainable;
  bool flat;  // along the last of `split`, with padding
};

struct DrawnJob {
  explicit DrawnJob(unsigned seed) : random(seed) {
    std::vector<std::string> names(kAxisNames.begin(), kAxisNames.end());
    std::ranges::shuffle(names, random);
    for (const std::string& name : names) {
      axes.emplace_back(name, ranks > 5 ? 1 : draw(1, 3));
      ranks *= axes.back().size;
    }
    layout = Layout(axes);
    for (int i = draw(1, 8); i > 0; --i) add_parameter((i % 3 == 0 ? "experts." : "w.") + std::to_string(i));
    if (tied = draw(0, 1) == 1 && size_of("pipeline") > 1; tied) layout.tie("head", "embedding");
  }

  int draw(int least, int most) { return std::uniform_int_distribution(least, most)(random); }
  int size_of(const std::string& axis) const { return std::ranges::find(axes, axis, &Layout::Axis::name)->size; }

  int coordinate(const std::string& axis, int rank) const {
    for (auto it = axes.rbegin(); it->name != axis; ++it) rank /= it->size;
    return rank % size_of(axis);
  }

  void add_parameter(const std::string& name) {
    Drawn drawn{name, std::int64_t{4} * draw(0, 12), {}, draw(0, size_of("pipeline") - 1), draw(0, 3) > 0, false};
    for (const Layout::Axis& axis : axes) {
      if (axis.name != "pipeline" && draw(0, 1) == 1) drawn.split.push_back(axis.name);
    }
    drawn.flat = drawn.split.size() == 1 && draw(0, 1) == 1;
    if (drawn.flat) layout.flat(name, drawn.split[0], drawn.elements);
    for (const std::string& axis : drawn.flat ? std::vector<std::string>{} : drawn.split) layout.split(name, axis);
    parameters.push_back(drawn);
  }

  std::vector<Holding> held_by(int rank) const {
    std::vector<Holding> holdings;
    const int stage = coordinate("pipeline", rank);
    for (const Drawn& drawn : parameters) {
      if (drawn.stage != stage) continue;
      std::int64_t elements = drawn.elements;
      std::uint64_t values = 0;
      for (const std::string& axis : drawn.split) {  // as torch.chunk cuts: the last shards are short or empty
        const std::int64_t chunk = (elements + size_of(axis) - 1) / size_of(axis);
        elements = drawn.flat ? chunk : std::clamp<std::int64_t>(elements - (chunk * coordinate(axis, rank)), 0, chunk);
        values = (values * 4) + coordinate(axis, rank);
      }
      holdings.push_back(tensor(drawn.name, {elements}, values));
      holdings.back().trainable = drawn.trainable;
    }
    if (tied && stage == 0) holdings.push_back(tensor("embedding", {100}));
    if (tied && stage == size_of("pipeline") - 1) holdings.push_back(tensor("head", {100}));
    return holdings;
  }

  ParameterCounts unsharded() const {
    ParameterCounts counts{.total = tied ? 100 : 0, .trainable = tied ? 100 : 0};
    for (const Drawn& drawn : parameters) {
      counts.total += drawn.elements;
      counts.trainable += drawn.trainable ? drawn.elements : 0;
      counts.idle += drawn.name.starts_with("experts") ? drawn.elements * 3 / 4 : 0;
    }
    counts.active = counts.total - counts.idle;
    return counts;
  }

  std::mt19937 random;
  std::vector<Layout::Axis> axes;
  int ranks = 1;
  Layout layout;
  std::vector<Drawn> parameters;
  bool tied = false;
};

TEST(Count, AnyDrawnLayoutGivesTheUnshardedCount) {
  for (unsigned seed = 0; seed < 150; ++seed) {
    const DrawnJob job(seed);
    in_assembly(job.ranks, [&](Assembly& assembly) {
      const Census census(assembly, job.layout, job.held_by(assembly.rank()), {{"experts.*", 1, 4}});
      EXPECT_EQ(census.job.counts, job.unsharded()) << "seed " << seed;
      EXPECT_EQ(census.replicas + census.shards + to_string(census.job.findings), "") << "seed " << seed;
    });
  }
}

TEST(Count, BytesSentDoNotGrowWithTheTensors) {
  const auto bytes_for = [](int tensors) {
    Network network(4);
    network.run([&](Group& group) {
      Assembly assembly(group, kTimeout, "host");
      std::vector<Holding> holdings;
      for (int i = 0; i < tensors; ++i) {
        holdings.push_back(tensor("blocks." + std::to_string(i) + ".norm", {4}, i));
        holdings.push_back(tensor("blocks." + std::to_string(i) + ".up", {4}, i + (group.rank() % 2)));
      }
      const Census census(assembly, Layout({{"data", 2}, {"tensor", 2}}).split("*.up", "tensor"), holdings);
      EXPECT_EQ(census.job.counts.total, 12 * tensors);
      EXPECT_EQ(census.findings(), "");
    });
    return std::array{network.traffic(0).bytes_sent, network.traffic(1).bytes_sent};
  };
  EXPECT_EQ(bytes_for(2'000), bytes_for(20'000));
}

TEST(Assembly, PeersHearAllOfTheirOwnQuestionsAndNoOthers) {
  in_assembly(11, [](Assembly& assembly) {
    const int third = assembly.rank() % 3;
    const std::string question = std::to_string(third);
    Ballot ballot = assembly.vote_among_peers("test", third == 0 ? Votes{} : Votes{{question, "yes"}});
    ASSERT_EQ(ballot.size(), third == 0 ? 0 : 1);
    if (third == 0) return;
    EXPECT_EQ(ballot[question]["yes"].to_string(), third == 1 ? "ranks 1,4,7,10" : "ranks 2,5,8");
  });
}

TEST(Assembly, ALeafHearsNothingOfOtherHostsHardwareOrOtherShards) {
  const auto bytes_for = [](int ranks) {
    Network network(ranks);
    std::int64_t for_hosts = 0;
    network.run([&](Group& group) {
      const int rank = group.rank();
      Assembly assembly(group, kTimeout, std::to_string(100 + (rank / 2)));
      if (rank == 1) for_hosts = network.traffic(1).bytes_received;
      const Hardware hardware(assembly, {.machine = assembly.host_of(rank), .gpus = {std::to_string(100 + rank)}});
      EXPECT_EQ(hardware.devices(), ranks);
      const Layout layout = Layout({{"data", ranks / 2}, {"tensor", 2}}).split("w", "data");
      EXPECT_EQ(Census(assembly, layout, {tensor("w", {4}, rank / 2)}).findings(), "");
    });
    return network.traffic(1).bytes_received - for_hosts;
  };
  EXPECT_EQ(bytes_for(4), bytes_for(16));
}

// The first rank to give up aborts a real job. Here the rest are released by having their messages fail.
std::string first_complaint(int size, const std::function<void(Assembly&)>& body) {
  class Abortable final : public Group {
   public:
    Abortable(Group& group, const std::atomic<bool>& aborted) : group_(group), aborted_(aborted) {}
    int rank() const override { return group_.rank(); }
    int size() const override { return group_.size(); }
    bool sum(std::span<std::int64_t> values, double deadline) override { return group_.sum(values, deadline); }
    void send(Channel channel, int to, std::string bytes) override { group_.send(channel, to, std::move(bytes)); }
    int in_flight(Channel channel) override { return group_.in_flight(channel); }
    [[noreturn]] void abort() override { std::abort(); }
    std::optional<Message> receive(Channel channel) override {
      if (aborted_) throw Deadlock("aborted");
      return group_.receive(channel);
    }

   private:
    Group& group_;
    const std::atomic<bool>& aborted_;
  };

  std::atomic<bool> aborted = false;
  std::string complaint;
  Network(size).run([&](Group& member) {
    Abortable group(member, aborted);
    try {
      Assembly assembly(group, /*timeout_seconds=*/1.5, "n" + std::to_string(group.rank() / 4), /*fan_out=*/2);
      body(assembly);
    } catch (const Deadlock& deadlock) {
      if (!aborted.exchange(true)) complaint = deadlock.what();
    }
  });
  return complaint;
}

TEST(Assembly, ASilentRankIsNamedWhereverItIsInTheTree) {
  for (const int silent : {0, 1, 9}) {
    const std::string complaint = first_complaint(11, [&](Assembly& assembly) {
      if (assembly.rank() != silent) assembly.vote("test", {});
    });
    EXPECT_THAT(complaint, HasSubstr("rank " + std::to_string(silent) + " did not answer during 'test'"));
    EXPECT_THAT(complaint, HasSubstr("on n" + std::to_string(silent / 4)));
  }
}

TEST(Assembly, RanksInDifferentCallsAreToldSo) {
  EXPECT_THAT(
      first_complaint(3, [](Assembly& assembly) { assembly.vote(assembly.rank() == 2 ? "rebind" : "shapes", {}); }),
      HasSubstr("where:    rank 2 on n0\n  expected: 'shapes', as on rank 0\n  got:      'rebind'"));
}

TEST(Links, OnlyTheSlowHostIsBlamed) {
  for (const int hosts : {3, 4, 9}) {
    for (const std::string slow : {"n1", "nobody"}) {
      std::vector<Link> links;
      for (int distance = 1; distance < hosts; distance *= 2) {
        for (int from = 0; from < hosts; ++from) {
          Link& link = links.emplace_back(
              Link{"n" + std::to_string(from), "n" + std::to_string((from + distance) % hosts), 2e-6, 2e10});
          if (link.from == slow || link.to == slow) link.bytes_per_second = 1e9;
        }
      }
      const Findings findings = find_slow_hosts(links);
      ASSERT_EQ(findings.size(), slow == "n1" ? 1 : 0);
      for (const Finding& finding : findings) EXPECT_EQ(finding.where, "n1");
    }
  }
}

}  // namespace
}  // namespace apex_hooks::testing
