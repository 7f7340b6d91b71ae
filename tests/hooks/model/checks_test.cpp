#include <fmt/format.h>

#include "hooks/model_checks.h"
#include "tests/hooks/model/support.h"

namespace apex_hooks {
namespace {

namespace nn = torch::nn;
using testing::IsEmpty;

Findings check(Findings (*find)(const std::vector<Parameter>&), const Model& model) {
  return find(distinct_parameters(model));
}

Findings unoptimized(Model model, const std::vector<at::Tensor>& optimized) {
  const torch::optim::SGD optimizer(optimized, 0.1);
  return find_unoptimized_weights(model.optimizer(optimizer), distinct_parameters(model));
}

TEST(NonfiniteWeights, AreNamedAndCountedInEveryType) {
  for (const auto dtype : {at::kDouble, at::kFloat, at::kBFloat16, at::kHalf, at::kFloat8_e5m2, at::kComplexFloat}) {
    const at::Tensor bad = torch::tensor({1.F, NAN, INFINITY, -INFINITY}).to(dtype);
    EXPECT_THAT(check(find_nonfinite_weights, {{"good", torch::ones(4).to(dtype)}, {"bad", bad}}),
                is_one(Status::fail, "in 1 parameter", "bad (1 NaN and 2 Inf of 4)"));
  }
}

TEST(NonfiniteWeights, SpareHealthyOnes) {
  EXPECT_THAT(check(find_nonfinite_weights, {{"overflows", torch::full({9}, 60'000, at::kHalf)},
                                             {"huge", torch::full({2}, 1e300, at::kDouble)},
                                             {"packed", torch::ones(4, at::kByte)},
                                             {"meta", torch::empty(4, at::kMeta)},
                                             {"empty", trainable({0})}}),
              IsEmpty());
  EXPECT_THAT(check(find_nonfinite_weights, {{"mask", torch::tensor({0.F, -INFINITY})}}), is_one(Status::warn, "mask"));
}

TEST(NonfiniteWeights, NeedNoLargeTemporary) {
  const at::Tensor weight = torch::zeros({8'000'000});
  weight[-1] = NAN;
  const PeakMemory peak;
  EXPECT_THAT(check(find_nonfinite_weights, {{"w", weight}}), is_one(Status::fail, "1 NaN"));
  EXPECT_LT(peak.bytes(), 6 << 20);
}

TEST(NonfiniteWeights, GiveAShortMessageHoweverMany) {
  std::vector<Model::Part> parts;
  parts.reserve(1200);
  for (int i = 0; i < 1200; ++i) parts.emplace_back(fmt::format("w{}", i), torch::full({1}, NAN));
  const Findings findings = check(find_nonfinite_weights, Model(parts));
  EXPECT_THAT(findings, is_one(Status::fail, "1,200 parameters", "w0 ", "w4 ", "and 1,195 more"));
  EXPECT_LT(to_string(findings).size(), 500);
}

TEST(StrayDevices, AWeightLeftOnMetaFails) {
  const at::Tensor meta = trainable({2}, at::kMeta);
  EXPECT_THAT(check(find_stray_devices, {{"a", trainable({2})}, {"late", meta}}),
              is_one(Status::fail, "meta", "late", "on cpu, like a"));
  EXPECT_THAT(check(find_stray_devices, {{"a", meta}, {"empty", trainable({0})}}), IsEmpty());
  EXPECT_THAT(check(find_stray_devices, nn::Linear(2, 2)), IsEmpty());
}

TEST(StrayDtypes, AnOddLayerWarnsAndASplitOneFails) {
  nn::Sequential model(nn::Linear(2, 2), nn::Linear(2, 64), nn::Linear(2, 2));
  model[1]->to(at::kHalf);
  EXPECT_THAT(check(find_stray_dtypes, model), is_one(Status::warn, "1.weight (float16)", "expected: float32"));
  EXPECT_THAT(check(find_stray_dtypes, {{"fc.weight", trainable({2, 2})}, {"fc.bias", trainable({2}, at::kDouble)}}),
              is_one(Status::fail, "fc.bias is float64 but fc.weight is float32"));
}

TEST(StrayDtypes, SpareMixedPrecisionAndQuantisedModels) {
  EXPECT_THAT(check(find_stray_dtypes, {{"conv.weight", trainable({2, 2}, at::kBFloat16)},
                                        {"norm.weight", trainable({64})},
                                        {"norm.bias", trainable({64})}}),
              IsEmpty());
  EXPECT_THAT(check(find_stray_dtypes, {{"base", torch::ones({8, 8}, at::kByte)},
                                        {"embedding", torch::ones({8, 8}, at::kHalf)},
                                        {"lora", trainable({2, 8})}}),
              IsEmpty());
}

TEST(UnoptimizedWeights, AreNamed) {
  const nn::Linear linear(3, 2);
  EXPECT_THAT(unoptimized(linear, {linear->weight}), is_one(Status::fail, "no optimizer holds 1 parameter", "bias"));
  EXPECT_THAT(unoptimized(linear, {linear->bias, trainable({2, 3})}), is_one(Status::fail, "in place of", "weight"));
  EXPECT_THAT(unoptimized(linear, linear->parameters()), IsEmpty());
  EXPECT_THAT(find_unoptimized_weights(linear, distinct_parameters(linear)), IsEmpty());
  linear->bias.set_requires_grad(false);
  EXPECT_THAT(unoptimized(linear, {linear->weight}), IsEmpty());
}

TEST(UnoptimizedWeights, MayBeTrainedThroughMasterCopiesOrAFlatBuffer) {
  const Model half({{"w", trainable({2, 3}, at::kBFloat16)}});
  EXPECT_THAT(unoptimized(half, {trainable({2, 3})}), IsEmpty());
  EXPECT_THAT(unoptimized(half, {trainable({3})}), is_one(Status::warn, "w"));  // perhaps a shard of its master
  const at::Tensor flat = torch::ones({2, 3});
  const at::Tensor first = flat[0].detach().requires_grad_();
  const Model views({{"first", first}, {"second", flat[1].detach().requires_grad_()}});
  EXPECT_THAT(unoptimized(views, {flat}), IsEmpty());
  EXPECT_THAT(unoptimized(views, {first}), is_one(Status::fail, "second"));
}

}  // namespace
}  // namespace apex_hooks
