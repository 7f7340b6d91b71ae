// Merging samples over steps and ranks.
#include <cmath>
#include <random>

#include <gmock/gmock.h>

#include "distributed/steps/relay.h"
#include "tests/distributed/thread_group.h"

namespace apex_hooks::testing {
namespace {

Sample sample_of(int rank, std::int64_t step, double seconds = 1) {
  Sample sample{.first_step = step, .last_step = step, .seconds = seconds, .slowest_rank = rank};
  sample.flops.forward = 1 + rank;
  return sample;
}

// Every rank's relay, driven from one thread in any order.
struct Job {
  Job(int size, int fan_out, std::size_t backlog_limit) : network(size), steps(size) {
    for (int rank = 0; rank < size; ++rank) {
      groups.push_back(network.group(rank));
      relays.emplace_back(
          *groups.back(), [this](const Sample& sample) { delivered.push_back(sample); }, fan_out, backlog_limit);
    }
  }
  void step(int rank, bool exchange = true) {
    relays[rank].add(sample_of(rank, ++steps[rank]));
    if (exchange) relays[rank].exchange();
  }
  void finish() {
    for (std::size_t rank = relays.size(); rank-- > 0;) relays[rank].finish({}, 0);
  }

  Network network;
  std::vector<std::int64_t> steps;
  std::vector<std::unique_ptr<Group>> groups;
  std::deque<Relay> relays;
  std::vector<Sample> delivered;
};

TEST(Relay, AnyPaceAndAnyBacklogKeepsEveryStepAndTotal) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    const auto draw = [&](int least, int most) { return std::uniform_int_distribution(least, most)(random); };
    const int size = draw(1, 9);
    Job job(size, draw(1, 4), draw(4, 40));
    for (int burst = draw(1, 40); burst > 0; --burst) {
      const int rank = draw(0, size - 1);
      for (int steps = draw(1, 60); steps > 0; --steps) job.step(rank, draw(0, 3) == 0);
    }
    job.finish();

    std::int64_t next = 1;
    for (const Sample& sample : job.delivered) {
      ASSERT_EQ(sample.first_step, next) << "seed " << seed;
      next = sample.last_step + 1;
      WideCount flops = 0;
      for (int rank = 0; rank < size; ++rank) {
        flops +=
            (1 + rank) * std::max<std::int64_t>(0, std::min(job.steps[rank], sample.last_step) - sample.first_step + 1);
      }
      ASSERT_EQ(sample.flops.forward, flops) << "seed " << seed;
      ASSERT_EQ(sample.seconds, next - sample.first_step) << "seed " << seed;
    }
    ASSERT_EQ(next - 1, std::ranges::max(job.steps)) << "seed " << seed;
  }
}

TEST(Relay, ARankTenThousandStepsBehindCostsNoRecord) {
  for (const int behind : {0, 1}) {
    Job job(2, kFanOut, Backlog::kLimit);
    for (int step = 0; step < 10'000; ++step) job.step(1 - behind);
    EXPECT_LE(job.groups[1]->in_flight(Channel::steps), 4);
    for (int step = 0; step < 10'000; ++step) job.step(behind);
    job.finish();
    EXPECT_EQ(std::ranges::count(job.delivered, 2, &Sample::ranks), 10'000);
  }
}

TEST(Relay, ARankOnItsOwnKeepsNothingBack) {
  Job job(1, kFanOut, /*backlog_limit=*/4);
  for (int step = 0; step < 100; ++step) job.step(0, /*exchange=*/false);
  EXPECT_EQ(job.delivered.size(), 100);
}

TEST(Relay, NoRanksBytesGrowWithTheJob) {
  const auto most_bytes = [](int size) {
    Job job(size, kFanOut, Backlog::kLimit);
    for (int rank = size; rank-- > 0;) job.step(rank);
    EXPECT_EQ(job.delivered.at(0).ranks, size);
    std::int64_t most = 0;
    for (int rank = 0; rank < size; ++rank) {
      most = std::max(most, job.network.traffic(rank).bytes_sent + job.network.traffic(rank).bytes_received);
    }
    return most;
  };
  EXPECT_EQ(most_bytes(128), most_bytes(4096));
}

TEST(Relay, GivesUpOnASilentRankAndKeepsTheRest) {
  Job job(3, kFanOut, Backlog::kLimit);
  for (const int rank : {0, 0, 1, 1, 2}) job.step(rank);
  job.relays[1].finish({}, 0);
  EXPECT_EQ(job.relays[0].finish({}, 0.05).totals.ranks, 2);
  ASSERT_EQ(job.delivered.size(), 2);
  EXPECT_EQ(job.delivered[0].ranks, 3);
  EXPECT_EQ(job.delivered[1].ranks, 2);
}

std::optional<std::int64_t> tokens_of(const Layout& layout, int ranks,
                                      const std::function<std::optional<std::int64_t>(int)>& given) {
  Amount sum;
  for (int rank = 0; rank < ranks; ++rank) sum += Amount::of(given(rank), Grid(layout, rank, ranks));
  return sum.value();
}

TEST(Sample, T3TokensCountOnceAlongTensorAndPipeline) {
  EXPECT_EQ(tokens_of(Layout({{"data", 2}, {"tensor", 2}, {"context", 2}}), 8, [](int) { return 8; }), 32);
  const Layout stages({{"pipeline", 3}, {"expert", 2}});
  EXPECT_EQ(tokens_of(stages, 6, [](int) { return 8; }), 16);
  EXPECT_EQ(tokens_of(stages, 6, [](int rank) { return rank >= 4 ? std::optional(8) : std::nullopt; }), 16);
  EXPECT_EQ(tokens_of(stages, 6, [](int) { return std::nullopt; }), std::nullopt);
}

TEST(Sample, N1cTokensAreExact) {
  EXPECT_EQ(tokens_of({}, 4, [](int) { return 16'777'217; }), 67'108'868);
}

TEST(Sample, TheLossIsWeightedByTokensElseSamplesElseEqually) {
  const auto mean = [](LossMean first, const LossMean& second) { return (first += second).value(); };
  EXPECT_EQ(mean(LossMean::of(1, 30, 1), LossMean::of(5, 10, 3)), (30 + 50) / 40.0);
  EXPECT_EQ(mean(LossMean::of(1, 30, 1), LossMean::of(5, {}, 3)), (1 + 15) / 4.0);
  EXPECT_EQ(mean(LossMean::of(1, 30, {}), LossMean::of(5, {}, 3)), 3);
  EXPECT_EQ(mean(LossMean::of(1, 30, {}), LossMean::of(std::nan(""), 0, {})), 1);
  EXPECT_EQ(mean(LossMean::of(1, 30, {}), {}), 1);
  EXPECT_EQ(mean({}, {}), std::nullopt);
}

}  // namespace
}  // namespace apex_hooks::testing
