#include <cstdlib>

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <apex_hooks/estimate.h>
#include <apex_hooks/finding.h>

#include "tests/estimators/models.h"

namespace apex_hooks {
namespace {

TEST(Estimate, TinyApex1EqualsTheReferenceModel) {
  const Cost total = estimate(describe(kTiny), {.sequences = 16, .seq_len = 64}).total();
  EXPECT_EQ(total.parameters, 844'038);
  EXPECT_EQ(total.active(), 696'582);
  EXPECT_EQ(total.forward(), 1'477'935'104);
  EXPECT_EQ(total.training(), 4'433'805'312);
  EXPECT_EQ(total.training_masked(), 154'828'800);
  EXPECT_EQ(total.elementwise, 16 * 589'824);
}

TEST(Estimate, EachWeightIsUnderItsComponent) {
  const Estimate tiny = estimate(describe(kTiny), {.seq_len = 1});
  constexpr int kSwiGlu = 3 * 64 * 128;
  constexpr int kLatent = 64 * 16 + 2 * 16 * 32 + 64 * 24 + 24 * 64 + 64 * 16 + 64 * 32 + 64 * 64;
  EXPECT_EQ(tiny[Component::embedding].parameters, 1000 * 64);
  EXPECT_EQ(tiny[Component::attention].parameters, 5 * 2 * (64 * 64 + 64 * 32) + kLatent);
  EXPECT_EQ(tiny[Component::ffn].parameters, 3 * kSwiGlu);
  EXPECT_EQ(tiny[Component::experts].parameters, 3 * 5 * kSwiGlu);
  EXPECT_EQ(tiny[Component::experts].idle, 3 * 2 * kSwiGlu);
  EXPECT_EQ(tiny[Component::router].parameters, 3 * 64 * 4);
  EXPECT_EQ(tiny[Component::gates].parameters, 6 * (65 * 16 + 17));
  EXPECT_EQ(tiny[Component::norms].parameters, 13 * 64);
  EXPECT_EQ(tiny[Component::heads].parameters, 4 * 64 * 1000);
  EXPECT_EQ(tiny[Component::heads].linear, 2 * 5 * 64 * 1000);  // the tied head runs too
  EXPECT_EQ(tiny.layers.at(5).parameters, kLatent + 5 * kSwiGlu + 64 * 4 + 65 * 16 + 17 + 2 * 64);
}

TEST(Estimate, AttentionCountsThePairsThatTheMaskLeaves) {
  EXPECT_TRUE(rc::check([](bool causal) {
    const std::int64_t length = *rc::gen::inRange(1, 40);
    const std::int64_t window = *rc::gen::inRange(0, 50);
    std::int64_t pairs = 0;
    for (std::int64_t query = 0; query < length; ++query) {
      for (std::int64_t key = 0; key < length; ++key) {
        if ((!causal || key <= query) && (window == 0 || std::abs(query - key) < window)) ++pairs;
      }
    }
    const AttentionDescription attention{
        .heads = 3, .kv_heads = 1, .key_width = 5, .value_width = 2, .causal = causal, .window = window};
    const Cost cost = estimate({.layers = {{attention}}}, {.sequences = 2, .seq_len = length}).total();
    RC_ASSERT(cost.attention == 2 * pairs * 2 * 3 * (5 + 2));
    RC_ASSERT(cost.masked == 2 * (length * length - pairs) * 2 * 3 * (5 + 2));
  }));
}

TEST(Estimate, FlopsPastSixtyFourBitsDoNotWrap) {
  const Cost cost = estimate(llama(), {.sequences = 1 << 30, .seq_len = 1 << 30}).total();
  EXPECT_EQ(cost.linear, 0x1p60L * 2 * (4 * (768 + 1536) + 1600));
}

TEST(Estimate, AnEmptyBatchIsRefused) { EXPECT_THROW(estimate(llama(), {.seq_len = 0}), CheckError); }

}  // namespace
}  // namespace apex_hooks
