#include <gtest/gtest.h>

#include <apex_hooks/finding.h>
#include <apex_hooks/plan.h>

#include "tests/estimators/models.h"

namespace apex_hooks {
namespace {

constexpr double kParameters = 12'560;
constexpr double kNorms = 9 * 16;
constexpr Batch kBatch{.sequences = 2, .seq_len = 8};

double states(const Memory& memory) { return memory.weights + memory.gradients + memory.optimizer; }

TEST(Memory, ZeroStagesFollowThePaper) {
  const auto at_stage = [](int zero) { return states(memory_per_rank(llama(), kBatch, {.data = 64, .zero = zero})); };
  EXPECT_EQ(at_stage(0), 16 * kParameters);
  EXPECT_EQ(at_stage(1), (4 + 12 / 64.0) * kParameters);
  EXPECT_EQ(at_stage(2), (2 + 14 / 64.0) * kParameters);
  EXPECT_EQ(at_stage(3), 16 / 64.0 * kParameters);
}

TEST(Memory, Fp32NeedsNoMasterWeights) {
  const Memory memory = memory_per_rank(llama(), kBatch, {.element_bytes = 4});
  EXPECT_EQ(memory.weights, 4 * kParameters);
  EXPECT_EQ(memory.optimizer, 8 * kParameters);
}

TEST(Memory, TensorRanksSplitAllButNormsAndTooFewKeyValueHeads) {
  constexpr double kKeysAndValues = 4 * 2 * 16 * 8;
  EXPECT_EQ(memory_per_rank(llama(), kBatch, {.tensor = 2}).weights, 2 * ((kParameters - kNorms) / 2 + kNorms));
  EXPECT_EQ(memory_per_rank(llama(), kBatch, {.tensor = 4}).weights,
            2 * ((kParameters - kNorms - kKeysAndValues) / 4 + kKeysAndValues / 2 + kNorms));
}

TEST(Memory, TheLastStageHoldsACopyOfATiedEmbedding) {
  const ModelDescription model = llama(R"("tie_word_embeddings": true, "vocab_size": 1000)");
  EXPECT_EQ(memory_per_rank(model, kBatch, {.pipeline = 2}).weights, 2 * (2 * 2336 + 16 + 16'000));
}

TEST(Memory, ExpertRanksShareOutOnlyTheRoutedExperts) {
  constexpr double kRouted = 3 * 4 * 3 * 64 * 128;
  constexpr double kRest = 844'038 - kRouted;
  const Memory memory = memory_per_rank(describe(kTiny), kBatch, {.data = 8, .expert = 4, .zero = 1});
  EXPECT_EQ(memory.weights, 2 * (kRest + kRouted / 4));
  EXPECT_EQ(memory.optimizer, 12 * (kRest / 8 + kRouted / 4 / 2));
}

TEST(Memory, TheCacheIsCutToTheWindowOrHoldsTheLatent) {
  constexpr double kWindowed = 2 * 2 * 64 * 16;
  constexpr double kLatent = 256 * (16 + 2 * 8);
  EXPECT_EQ(memory_per_rank(describe(kTiny), {.sequences = 3, .seq_len = 256}, {}).kv_cache,
            2 * 3 * (5 * kWindowed + kLatent));
}

TEST(Memory, CheckpointingKeepsOneHiddenStateForEachLayer) {
  const auto with_layers = [](int layers) {
    const ModelDescription model = llama(R"("num_hidden_layers": )" + std::to_string(layers));
    return memory_per_rank(model, kBatch, {.checkpoint = true}).activations;
  };
  EXPECT_EQ(with_layers(14) - with_layers(4), 10 * kBatch.tokens() * 16 * 2);
}

TEST(Memory, ImpossibleSplitsAreRefused) {
  for (const Parallelism& ranks :
       {Parallelism{.tensor = 3}, {.pipeline = 7}, {.data = 3, .expert = 3}, {.data = 3, .expert = 2}, {.data = 0}}) {
    EXPECT_THROW(memory_per_rank(describe(kTiny), kBatch, ranks), CheckError);
  }
  EXPECT_THROW(memory_per_rank(llama(), kBatch, {.data = 2, .expert = 2}), CheckError);
}

}  // namespace
}  // namespace apex_hooks
