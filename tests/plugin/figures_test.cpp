// The arithmetic between samples and records, and the detectors, on samples made by hand.
#include <random>

#include <gmock/gmock.h>

#include <apex_hooks/devices.h>

#include "plugin/platform.h"
#include "plugin/steps/chronicle.h"
#include "plugin/steps/rotation.h"
#include "tests/distributed/ranks.h"
#include "tests/distributed/thread_group.h"

namespace apex_hooks::testing {
namespace {

using ::testing::HasSubstr;

Sample work_of(int rank, double seconds, const std::map<Arithmetic, double>& flops, const Peaks& peaks) {
  Sample sample{.devices = 1, .seconds = seconds, .slowest_rank = rank};
  PerArithmetic<Flops> tally{};
  for (const auto& [arithmetic, amount] : flops) {
    tally[arithmetic].forward = static_cast<std::int64_t>(amount);
    sample.flops.forward += amount;
  }
  sample.at_peak = seconds_at_peak(tally, peaks);
  return sample;
}

TEST(Mfu, T4SumsTheWorkAndTakesTheSlowestTime) {
  Peaks peaks{};
  peaks.fill(1e12);
  Sample job = work_of(0, 1, {{Arithmetic::fp32, 3e11}}, peaks);
  job.join(work_of(1, 2, {{Arithmetic::fp32, 5e11}}, peaks));
  EXPECT_DOUBLE_EQ(*throughput_of(job).mfu, 0.2);
  EXPECT_EQ(job.slowest_rank, 1);
}

TEST(Mfu, K3ThePeakFollowsTheArithmetic) {
  const Peaks a100 = find_device("NVIDIA A100-SXM4-80GB").value().peaks;
  const auto mfu = [&](Arithmetic arithmetic) {
    return *throughput_of(work_of(0, 1, {{arithmetic, 15.6e12}}, a100)).mfu;
  };
  EXPECT_DOUBLE_EQ(mfu(Arithmetic::fp32), 0.8);
  EXPECT_DOUBLE_EQ(mfu(Arithmetic::tf32), 0.1);
  EXPECT_DOUBLE_EQ(mfu(Arithmetic::bf16), 0.05);
}

TEST(Mfu, K4EachTypeIsHeldAgainstItsOwnPeak) {
  Peaks peaks{};
  peaks[Arithmetic::bf16] = 1000e12;
  peaks[Arithmetic::fp8] = 2000e12;
  EXPECT_DOUBLE_EQ(*throughput_of(work_of(0, 1, {{Arithmetic::fp8, 600e12}, {Arithmetic::bf16, 200e12}}, peaks)).mfu,
                   0.5);
}

// A synchronous step: every rank waits for the busiest. `ranks_a_stage` ranks make a pipeline stage.
Sample step_of(std::int64_t step, const std::vector<double>& busy, int ranks_a_stage = 100, bool waits_seen = true) {
  std::optional<Sample> job;
  for (int rank = 0; rank < std::ssize(busy); ++rank) {
    Sample own{.first_step = step, .last_step = step, .seconds = std::ranges::max(busy), .slowest_rank = rank};
    own.ranks_seeing_waits = waits_seen ? 1 : 0;
    if (waits_seen) own.busy[rank / ranks_a_stage] = {.most = busy[rank], .rank = rank, .total = busy[rank]};
    if (job) job->join(own);
    if (!job) job = own;
  }
  return *job;
}

template <class Detector>
std::optional<Sighting> first_sighting(int steps, const std::function<Sample(int)>& sample_at) {
  Detector detector;
  for (int step = 1; step <= steps; ++step) {
    if (auto sighting = detector.see(sample_at(step))) return sighting;
  }
  return std::nullopt;
}

TEST(Straggler, IsJudgedAgainstItsOwnStageAndOnlyWhereWaitsAreSeen) {
  const auto sighting = [](const std::vector<double>& busy, bool waits_seen) {
    return first_sighting<StragglerDetector>(50, [&](int step) { return step_of(step, busy, 2, waits_seen); });
  };
  EXPECT_FALSE(sighting({1, 1, 3, 3}, true));
  EXPECT_FALSE(sighting({1, 2, 3, 3}, false));
  EXPECT_EQ(sighting({1, 2, 3, 3}, true).value().rank, 1);
  EXPECT_THAT(sighting({1, 1, 4, 3}, true).value().message,
              HasSubstr("rank 2 works 4000.0 ms a step against its peers' 3000.0 ms, so they wait for 25%"));
}

TEST(Detectors, NoiseRaisesNothingAndAPlantedFaultIsFoundInTime) {
  for (unsigned seed = 0; seed < 5; ++seed) {
    std::mt19937 random(seed);
    std::lognormal_distribution noise(-3.0, 0.3);
    const auto job = [&](int step) {
      std::vector<double> busy(8);
      for (double& seconds : busy) seconds = noise(random) * (random() % 200 == 0 ? 10 : 1);
      if (step > 2000) busy[5] += 0.15;
      return step_of(step, busy);
    };
    for (const auto& sighting :
         {first_sighting<StragglerDetector>(2050, job), first_sighting<SlowdownDetector>(2050, job)}) {
      EXPECT_GT(sighting.value().step, 2000);
      EXPECT_EQ(sighting.value().rank, 5);
    }
  }
}

TEST(Slowdown, AMildFallMustLast) {
  const auto fall_at = [](double seconds) {
    return first_sighting<SlowdownDetector>(
        150, [&](int step) { return step_of(step, {seconds * (step > 100 ? 1.4 : 1)}); });
  };
  EXPECT_FALSE(fall_at(0.05));
  EXPECT_EQ(fall_at(1).value().message, "throughput has been 29% below its usual since about step 101");
}

TEST(Slowdown, StepsWhoseWorkIsUnseenAreNone) {
  EXPECT_FALSE(first_sighting<SlowdownDetector>(200, [](int step) {
    Sample sample = step_of(step, {1});
    sample.flops.forward = step > 100 ? 0 : 1e9;
    return sample;
  }));
}

TEST(Slowdown, MoreWorkIsNone) {
  EXPECT_FALSE(first_sighting<SlowdownDetector>(200, [](int step) {
    Sample sample = step_of(step, {step > 100 ? 2.0 : 1.0});
    sample.flops.forward = step > 100 ? 2e9 : 1e9;
    return sample;
  }));
}

TEST(Rotation, CoversEveryReplicatedByteOnceWithReplicasInStep) {
  const Layout layout = Layout({{"data", 2}, {"tensor", 2}}).split("up", "tensor");
  std::array<std::map<std::int64_t, std::pair<std::size_t, std::size_t>>, 4> slices;  // by rank and step
  Network(4).run([&](Group& group) {
    const int rank = group.rank();
    Assembly assembly(group, kTimeout, "host");
    const Grid grid(layout, rank, 4);
    const std::vector holdings = {tensor("norm", {3}), tensor("up", {rank % 2 == 0 ? 50'000 : 9'000}),
                                  tensor("wide", {20'000})};
    std::vector<std::size_t> bytes(holdings.size());
    std::ranges::transform(holdings, bytes.begin(), &Holding::bytes);
    const Rotation rotation(assembly, place(holdings, Declarations(layout, {}), grid), grid, bytes, false);
    EXPECT_EQ(rotation.steps(), 1 + 7 + 3);  // slices of 32 KiB
    for (std::int64_t step = 100; step < 100 + 11; ++step) {
      const auto slice = rotation.slice_for(step);
      if (!slice) continue;
      bytes[slice->weight] -= slice->bytes;
      slices[rank][step] = {slice->weight, slice->start};
    }
    EXPECT_THAT(bytes, ::testing::Each(0));
  });
  EXPECT_EQ(slices[0], slices[2]);
  EXPECT_EQ(slices[1], slices[3]);
  for (const auto& [step, slice] : slices[0]) EXPECT_TRUE(slice.first == 1 || slices[1].at(step) == slice);
}

}  // namespace
}  // namespace apex_hooks::testing
