#include "plugin/records/totals.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "plugin/records/units.h"
#include "tests/records/samples.h"

namespace apex_hooks {
namespace {

TEST(Extend, WeighsRatesByTimeAndLossByTokens) {
  StepRecord steps = samples::step(1);  // 0.5 s, 1024 tokens, MFU 0.25
  StepRecord later = samples::step(2);
  steps.loss = 1;
  later.loss = 5;
  later.seconds = 1.5;
  later.tokens = 3072;
  later.mfu = 0.75;
  later.hfu.reset();
  later.slowest_rank = 1;
  later.ranks = 7;
  extend(steps, later);
  EXPECT_EQ(steps.step, 2);
  EXPECT_EQ(steps.steps, 2);
  EXPECT_EQ(steps.loss, (1 + 3 * 5) / 4.0);
  EXPECT_EQ(steps.mfu, (0.5 * 0.25 + 1.5 * 0.75) / 2);
  EXPECT_EQ(steps.hfu, std::nullopt);
  EXPECT_EQ(steps.tokens_per_second, 4096 / 2);
  EXPECT_EQ(steps.slowest_rank, 1);
  EXPECT_EQ(steps.ranks, 7);
}

TEST(Extend, LosesNoTotal) {
  EXPECT_TRUE(rc::check([](const std::vector<std::uint32_t>& counts) {
    StepRecord total;
    std::int64_t sum = 0;
    for (const std::uint32_t count : counts) {
      StepRecord step;
      step.tokens = count;
      step.flops.forward = count;
      step.time.phases["data"] = count;
      extend(total, step);
      sum += count;
    }
    RC_ASSERT(total.tokens.value_or(0) == sum);
    RC_ASSERT(total.flops.forward == sum);
    RC_ASSERT(total.time.phases["data"] == static_cast<double>(sum));
  }));
}

TEST(LargestModules, AddsUpNumberedModulesAndLeavesALoneOneItsName) {
  const auto folded = largest_modules(
      {{"head.0", 1, 5, 0}, {"blocks.0.experts.1", 2, 2, 1}, {"blocks.11.experts.0", 3, 2, 1}, {"fc1", 9, 0, 0}}, 3);
  ASSERT_EQ(folded.size(), 3);
  EXPECT_EQ(folded[0].name, "blocks.*.experts.*");
  EXPECT_EQ(folded[0].parameters, 5);
  EXPECT_EQ(folded[0].forward, 4);
  EXPECT_EQ(folded[1].name, "head.0");
  EXPECT_EQ(folded[2].name, "fc1");
}

TEST(LargestModules, ShowsEachLayerOfASmallModel) {
  const auto rows = largest_modules({{"critic.0", 1, 5, 0}, {"critic.2", 2, 40, 0}, {"generator.0", 3, 7, 0}}, 3);
  ASSERT_EQ(rows.size(), 3);
  EXPECT_EQ(rows[0].name, "critic.2");
  EXPECT_EQ(rows[0].forward, 40);
}

TEST(LargestModules, AddsUpThoseThatDoNotFit) {
  const auto rows = largest_modules({{"a", 1, 1, 2}, {"b", 2, 50, 0}, {"c", 4, 10, 20}}, 2);
  ASSERT_EQ(rows.size(), 2);
  EXPECT_EQ(rows[1].name, "(2 more)");
  EXPECT_EQ(rows[1].parameters, 5);
  EXPECT_EQ(rows[1].forward + rows[1].backward, 33);
}

TEST(LargestModules, AddsModulesIntoTheirParentsWhenMuchWouldNotFit) {
  const auto rows = largest_modules({{"blocks.0.ffn.up", 0, 4},
                                     {"blocks.0.ffn.down", 0, 4},
                                     {"head", 0, 5},
                                     {"blocks.0.attention.key", 0, 3},
                                     {"blocks.1.attention.out", 0, 3}},
                                    4);
  ASSERT_EQ(rows.size(), 3);
  EXPECT_EQ(rows[0].name, "blocks.*.ffn");
  EXPECT_EQ(rows[0].forward, 8);
  EXPECT_EQ(rows[1].name, "blocks.*.attention");
  EXPECT_EQ(rows[2].name, "head");
}

TEST(Units, DoNotOverflow) {
  EXPECT_EQ(percent(1.7e308), "-");
  EXPECT_EQ(percent(1e30), "1e+32%");
  EXPECT_EQ(duration(-1.7e308), "-");
}

TEST(Units, RoundIntoTheNextUnit) {
  EXPECT_EQ(duration(0.000'85), "850 us");
  EXPECT_EQ(duration(0.999'7), "1.00 s");
  EXPECT_EQ(duration(179.7), "3 min 00 s");
  EXPECT_EQ(duration(26 * 3600 + 300), "26 h 05 min");
  EXPECT_EQ(scaled(999.6e9, "FLOP/s"), "1.00 TFLOP/s");
  EXPECT_EQ(scaled(std::nullopt), "-");
  EXPECT_EQ(rate(2497.6), "2,498");
  EXPECT_EQ(byte_size(3 << 29), "1.50 GiB");
}

}  // namespace
}  // namespace apex_hooks
