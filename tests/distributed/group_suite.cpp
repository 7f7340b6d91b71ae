// What every Group must do, and what is built straight on it.
#include <gmock/gmock.h>

#include "common/clock.h"
#include "distributed/startup/agreement.h"
#include "distributed/startup/hardware.h"
#include "distributed/startup/links.h"
#include "distributed/steps/relay.h"
#include "tests/distributed/ranks.h"

namespace apex_hooks::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

TEST(Group, SumsAreExactIn64Bits) {
  for (const int size : {1, 2, 3, 7}) {
    on_ranks(size, [&](Group& group) {
      constexpr std::int64_t kBeyondDoubles = (std::int64_t{1} << 55) + 1;
      std::array<std::int64_t, 3> values = {kBeyondDoubles, group.rank(), -1};
      ASSERT_TRUE(group.sum(values, now() + kTimeout));
      EXPECT_THAT(values, ::testing::ElementsAre(kBeyondDoubles * size, size * (size - 1) / 2, -size));
    });
  }
}

TEST(Group, MessagesOfAnySizeKeepTheirOrderAndChannel) {
  on_ranks(2, [](Group& group) {
    const std::vector<std::string> messages = {std::string(3 << 20, 'a'), "", std::string("b\0c", 3)};
    const int other = 1 - group.rank();
    for (const std::string& message : messages) group.send(Channel::steps, other, message);
    group.send(Channel::links, other, "apart");

    std::vector<std::string> received;
    std::optional<Message> apart;
    EXPECT_TRUE(group.await(now() + kTimeout, [&] {
      if (!apart) apart = group.receive(Channel::links);
      if (auto message = group.receive(Channel::steps)) received.push_back(message->bytes);
      return apart && received.size() == messages.size() && group.in_flight(Channel::steps) == 0;
    }));
    EXPECT_TRUE(received == messages);
    EXPECT_EQ(apart->source, other);
    EXPECT_EQ(apart->bytes, "apart");
  });
}

TEST(Assembly, EqualFindingsShareOneMessage) {
  in_assembly(7, [](Assembly& assembly) {
    const Finding finding{.what = assembly.rank() == 5 ? "odd" : "usual"};
    const Findings all = assembly.share("test", assembly.rank() == 3 ? Findings{} : Findings{finding});
    EXPECT_EQ(to_string(all), "usual\n  where:    ranks 0-2,4,6 on n0, n1\nodd\n  where:    rank 5 on n1");
  });
}

TEST(Agreement, NamesTheMinorityAndThoseThatLackAValue) {
  in_assembly(7, [](Assembly& assembly) {
    Settings settings = {{"same", "1"}, {"step", assembly.rank() == 0 ? "100" : "200"}};
    if (assembly.rank() != 6) settings["seed"] = "7";
    EXPECT_EQ(to_string(find_disagreements(assembly, "value of", settings, "")),
              "the ranks disagree on the value of seed\n  where:    rank 6 on n1\n  expected: 7, as on ranks 0-5\n"
              "  got:      (none)\n"
              "the ranks disagree on the value of step\n  where:    rank 0 on n0\n  expected: 200, as on ranks 1-6\n"
              "  got:      100");
  });
}

TEST(Agreement, ALayoutMustFitAndGiveEachRankItsOwnPlace) {
  in_assembly(4, [](Assembly& assembly) {
    const auto faults = [&](const Layout& layout) { return to_string(find_layout_faults(assembly, layout)); };
    EXPECT_THAT(faults(Layout({{"data", 2}, {"tensor", 3}})),
                AllOf(HasSubstr("data 2 x tensor 3 = 6"), HasSubstr("4 ranks")));
    EXPECT_THAT(faults(Layout({{"model", 4}})), HasSubstr("unknown axis, 'model'"));
    EXPECT_THAT(faults(Layout({{"data", 2}, {"data", 2}})), HasSubstr("twice"));
    EXPECT_THAT(faults(Layout({{"data", -2}, {"tensor", -2}})), HasSubstr("a size of -2"));
    EXPECT_THAT(faults(Layout({{assembly.rank() == 2 ? "tensor" : "data", 4}})), HasSubstr("rank 2 on n0"));

    Layout layout({{"data", 2}, {"tensor", 2}});
    layout.connection.coordinates = {assembly.rank() % 2, assembly.rank() / 2};
    EXPECT_EQ(faults(layout), "");
    layout.connection.coordinates = {assembly.rank() % 2, assembly.rank() % 2};
    EXPECT_THAT(faults(layout), HasSubstr("ranks 0,2 have the same place"));
  });
}

TEST(Hardware, S3AGpuTakenTwiceIsNamedAndCountsOnce) {
  in_assembly(4, [](Assembly& assembly) {
    const auto on = [&](const std::string& uuids) {
      return Hardware(assembly, {.gpus = {uuids.substr(assembly.rank(), 1)}});
    };
    const Hardware shared = on("ABBD");
    EXPECT_THAT(to_string(shared.shared_gpus()), HasSubstr("ranks 1-2 use the same GPU, B"));
    EXPECT_EQ(status_of(shared.shared_gpus()), Status::fail);
    EXPECT_DOUBLE_EQ(shared.devices(), 3);
    EXPECT_EQ(on("ABCD").shared_gpus().size(), 0);
    EXPECT_DOUBLE_EQ(on("ABCD").devices(), 4);
  });
}

TEST(Hardware, SharedCoresCountOnceAndIdleOnesNotAtAll) {
  in_assembly(4, [](Assembly& assembly) {
    const Hardware crowded(assembly, {.cpus = {0, 1}, .cores = {0, 1}, .threads = 2});
    EXPECT_DOUBLE_EQ(crowded.devices(), 2);
    EXPECT_THAT(to_string(crowded.crowded_cores()), HasSubstr("8 threads of 4 ranks on 2 cores"));

    const int first = 4 * assembly.rank();
    const Hardware bound(assembly,
                         {.cpus = {first, first + 1, first + 2}, .cores = {first, first + 1, first + 2}, .threads = 2});
    EXPECT_DOUBLE_EQ(bound.devices(), 4 * 2);
    EXPECT_TRUE(bound.crowded_cores().empty());

    const Hardware hyperthreads(
        assembly, {.machine = std::to_string(assembly.rank()), .cpus = {0, 1}, .cores = {0}, .threads = 2});
    EXPECT_DOUBLE_EQ(hyperthreads.devices(), 4);
    EXPECT_TRUE(hyperthreads.crowded_cores().empty());
  });
}

TEST(Links, FiveHostsTakeThreeRounds) {
  on_ranks(5, [](Group& group) {
    Assembly assembly(group, kTimeout, "n" + std::to_string(group.rank()));
    const std::vector<Link> links = measure_links(assembly);
    EXPECT_EQ(links.size(), 5 * 3);
    for (const Link& link : links) EXPECT_TRUE(link.from != link.to && link.latency > 0 && link.bytes_per_second > 0);
  });
}

TEST(Relay, RanksThatTakeDifferentNumbersOfStepsLoseNone) {
  for (const int size : {1, 2, 7}) {
    on_ranks(size, [&](Group& group) {
      std::vector<int> ranks_by_step;
      Relay relay(group, [&](const Sample& sample) { ranks_by_step.push_back(sample.ranks); }, /*fan_out=*/2);
      for (int step = 1; step <= 10 * (group.rank() + 1); ++step) {
        relay.add({.first_step = step, .last_step = step});
        relay.exchange();
      }
      const Farewell all = relay.finish({}, kTimeout);
      if (group.rank() != 0) return;
      EXPECT_EQ(all.totals.ranks, size);
      ASSERT_EQ(ranks_by_step.size(), 10 * size);
      for (int i = 0; i < 10 * size; ++i) EXPECT_EQ(ranks_by_step[i], size - (i / 10));
    });
  }
}

}  // namespace
}  // namespace apex_hooks::testing
