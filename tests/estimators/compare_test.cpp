#include <gmock/gmock.h>

#include <apex_hooks/compare.h>

#include "tests/estimators/models.h"

namespace apex_hooks {
namespace {

using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::IsEmpty;

std::vector<LiveParameters> llama_parameters() {
  return {{"model.embed_tokens", 1600},
          {"model.layers.0.self_attn.q_proj", 3072},
          {"model.layers.0.mlp.gate_proj", 6144},
          {"model.layers.0.post_attention_layernorm", 144},
          {"lm_head", 1600}};
}

constexpr WideCount kPerPair = 4 * 2 * 4 * (4 + 4);  // 4 layers of 4 heads

/// One sequence of 10 tokens, which has 55 causal pairs.
LiveStep llama_step(WideCount pairs = 55) {
  return {.batch = {.seq_len = 10},
          .modules = {{"layers.0.self_attn.v_proj", 20 * 3072, pairs * kPerPair},
                      {"layers.0.mlp.up_proj", 20 * 6144},
                      {"lm_head", 20 * 1600}},
          .masked = 3 * (100 - pairs) * kPerPair};
}

TEST(CompareParameters, EqualTotalsPassWhateverTheNames) {
  const std::vector<LiveParameters> modules = {{"attention_is_all", 12'560}};
  EXPECT_THAT(compare_parameters(llama(), {.total = 12'560, .active = 12'560}, modules), IsEmpty());
}

TEST(CompareParameters, NamesTheComponentThatDiffers) {
  auto modules = llama_parameters();
  modules[2].elements += 192;
  const Finding finding = compare_parameters(llama(), {.total = 12'752, .active = 12'752}, modules).at(0);
  EXPECT_EQ(finding.status, Status::fail);
  EXPECT_THAT(finding.what, EndsWith("in: ffn"));
  EXPECT_EQ(finding.expected, "12,560; ffn 6,144");
  EXPECT_EQ(finding.got, "12,752; ffn 6,336");
}

TEST(CompareParameters, BlamesNoComponentThatUnknownNamesCouldHold) {
  auto modules = llama_parameters();
  modules[2] = {"swiglu", 6336};
  const Finding finding = compare_parameters(llama(), {.total = 12'752, .active = 12'752}, modules).at(0);
  EXPECT_THAT(finding.what, EndsWith("config's"));
  EXPECT_EQ(finding.got, "12,752; other modules 6,336");
}

TEST(CompareParameters, RecognisesAHeadThatWasNotTied) {
  const Findings findings =
      compare_parameters(llama(R"("tie_word_embeddings": true)"), {.total = 12'560}, llama_parameters());
  EXPECT_THAT(to_string(findings), AllOf(HasSubstr("in: embedding and heads"), HasSubstr(" tie the head")));
}

TEST(CompareParameters, UndeclaredExpertsOnlyWarn) {
  const Finding finding = compare_parameters(describe(kTiny), {.total = 844'038, .active = 844'038}).at(0);
  EXPECT_EQ(finding.status, Status::warn);
  EXPECT_EQ(finding.expected, "696,582");
}

TEST(CompareStep, AttentionMayBeMaskedOrFull) {
  EXPECT_THAT(compare_step(llama(), llama_step(55)), IsEmpty());
  EXPECT_THAT(compare_step(llama(), llama_step(100)), IsEmpty());
}

TEST(CompareStep, OnlyTheWindowedLayersMayUseAMaskTensor) {
  constexpr WideCount kWindowed = 5 * 2 * 4 * (16 + 16) * 256 * 256;
  constexpr WideCount kLatent = 2 * 4 * (24 + 16) * 128 * 257;
  EXPECT_THAT(compare_step(describe(kTiny), {{.seq_len = 256}, {{"x", 356'171'776, kWindowed + kLatent}}}), IsEmpty());
}

TEST(CompareStep, AnEmptyStepDoesNotStopTheJob) { EXPECT_THAT(compare_step(llama(), {.batch = {0, 0}}), IsEmpty()); }

TEST(CompareStep, ARotaryTableIsNoDifference) {
  LiveStep step = llama_step();
  step.modules.push_back({"", 2 * 2 * 10});
  EXPECT_THAT(compare_step(llama(), step), IsEmpty());
}

TEST(CompareStep, NamesTheComponentThatDiffersAndNotFullAttention) {
  LiveStep step = llama_step(100);
  step.modules[1].linear *= 2;
  const Finding finding = compare_step(llama(), step).at(0);
  EXPECT_EQ(finding.status, Status::warn);
  EXPECT_THAT(finding.what, EndsWith("in: ffn"));
  EXPECT_THAT(finding.expected, EndsWith("ffn 122,880"));
  EXPECT_THAT(finding.got, EndsWith("ffn 245,760"));
}

TEST(CompareStep, RecognisesAWrongWindow) {
  EXPECT_THAT(to_string(compare_step(llama(), llama_step(19))),
              AllOf(HasSubstr("in: attention"), HasSubstr("masks differ")));
}

}  // namespace
}  // namespace apex_hooks
