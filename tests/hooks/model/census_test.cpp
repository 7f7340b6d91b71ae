#include <rapidcheck.h>
#include <torch/csrc/jit/api/module.h>

#include "hooks/fingerprint.h"
#include "tests/hooks/model/support.h"

namespace apex_hooks {
namespace {

namespace nn = torch::nn;
using testing::ElementsAre;
using testing::ThrowsMessage;

nn::Linear matrix(std::int64_t in, std::int64_t out) { return nn::Linear(nn::LinearOptions(in, out).bias(false)); }

nn::Sequential gated_mlp(std::int64_t width) {
  return nn::Sequential(matrix(32, width), matrix(32, width), matrix(width, 32));
}

/// Vocabulary 100, width 32, 2 layers.
std::shared_ptr<nn::Module> decoder(bool tied) {
  auto model = std::make_shared<nn::Module>();
  const at::Tensor embedding = model->register_parameter("embedding", torch::ones({100, 32}));
  for (const char* name : {"first", "second"}) {
    const auto layer = model->register_module(name, std::make_shared<nn::Module>());
    for (const char* projection : {"q", "k", "v", "o"}) layer->register_module(projection, matrix(32, 32));
    for (const char* norm : {"norm1", "norm2"}) layer->register_parameter(norm, torch::ones(32));
    layer->register_module("mlp", gated_mlp(64));
  }
  model->register_parameter("norm", torch::ones(32));
  model->register_parameter("head", tied ? embedding : torch::ones({100, 32}));
  return model;
}

TEST(Census, P1SharedTensorsCountOnce) {
  EXPECT_EQ(count_parameters(decoder(false)).total, 27040);
  EXPECT_EQ(count_parameters(decoder(true)).total, 23840);
  const nn::Linear linear(4, 4);
  const nn::Sequential twice(linear, linear);
  EXPECT_EQ(count_parameters(twice), (ParameterCounts{20, 20, 20, 0}));
  const Parameter weight = distinct_parameters(twice).front();
  EXPECT_EQ(weight.name, "0.weight");
  EXPECT_THAT(weight.aliases, ElementsAre("1.weight"));
}

TEST(Census, F3RoutedExpertsArePartlyIdle) {
  nn::Module block;
  block.register_module("router", matrix(32, 8));
  block.register_module("shared", gated_mlp(16));
  const auto experts = block.register_module("experts", nn::ModuleList());
  for (int i = 0; i < 8; ++i) experts->push_back(gated_mlp(16));
  const ParameterCounts expected{14080, 14080, 4864, 9216};
  EXPECT_EQ(count_parameters(Model(block).experts("experts.*", 2, 8)), expected);
  EXPECT_EQ(count_parameters(Model(block).experts("experts.*", 2, 8).experts("experts.0.*", 1, 8)), expected);

  const Model misspelt = Model(block).experts("expert.0.*", 2, 8);
  EXPECT_THAT([&] { count_parameters(misspelt); }, ThrowsMessage<CheckError>(has_all("expert.0.*", "experts.0.0.w")));
  EXPECT_EQ(distinct_parameters(misspelt).size(), 1 + 9 * 3);
  EXPECT_THAT([&] { Model(block).experts("*", 8, 2); }, ThrowsMessage<CheckError>(has_all("8 active of 2")));
  EXPECT_THROW(Model(block).experts("*", 0, 0), CheckError);
}

TEST(Census, F5FrozenWeightsAreNotTrainable) {
  const Model lora({{"base", torch::ones({32, 32})}, {"a", trainable({4, 32})}, {"b", trainable({32, 4})}});
  EXPECT_EQ(count_parameters(lora), (ParameterCounts{1280, 256, 1280, 0}));
}

TEST(Census, TakesEveryKindOfPart) {
  const nn::Linear linear(4, 2);
  const at::Tensor alpha = trainable({});
  torch::jit::Module inner("Inner");
  inner.register_parameter("weight", trainable({3, 5}), false);
  inner.register_buffer("mean", torch::ones(7));
  torch::jit::Module script("Outer");
  script.register_module("inner", inner);

  EXPECT_EQ(count_parameters(script).total, 15);
  EXPECT_EQ(count_parameters(linear.ptr()).total, 10);
  EXPECT_EQ(count_parameters(Model({{"g", *linear}})).total, 10);
  EXPECT_EQ(count_parameters({{"alpha", alpha}}).total, 1);
  EXPECT_EQ(count_parameters({{"g", *linear}, {"alpha", alpha}}).total, 11);
  std::vector<std::string> names;
  for (const Parameter& parameter : distinct_parameters(
           {{"g", linear}, {"s", script}, {"none", at::Tensor()}, {"b", Model::Buffer(torch::ones(2))}})) {
    names.push_back(parameter.name);
  }
  EXPECT_THAT(names, ElementsAre("g.weight", "g.bias", "s.inner.weight"));
  EXPECT_THAT([] { Model({{"g", nn::Linear(nullptr)}}); }, ThrowsMessage<CheckError>(has_all("\"g\" is null")));
  EXPECT_THAT([&] { Model({{"g", linear}, {"g", alpha}}); }, ThrowsMessage<CheckError>(has_all("named \"g\"")));
}

TEST(Census, TheSameMemoryCountsOnceAndItsNeighboursApart) {
  for (const at::Device device : {at::kCPU, at::kMeta}) {
    const at::Tensor flat = torch::ones({4, 4}, device);
    EXPECT_EQ(count_parameters({{"a", flat}, {"b", flat.t()}, {"c", flat.detach().requires_grad_()}}),
              (ParameterCounts{16, 16, 16, 0}));
    EXPECT_EQ(count_parameters({{"a", flat[0]}, {"b", flat[1]}, {"c", torch::ones(4, device)}}).total, 12);
  }
  EXPECT_EQ(distinct_parameters({{"a", torch::ones(0)}, {"b", torch::ones(0)}}).size(), 2);
}

TEST(Census, CountsATrillionParametersOnTheMetaDevice) {
  const at::Tensor weight = torch::empty({1'000'000, 1'000'000}, at::kMeta);
  EXPECT_EQ(count_parameters({{"w", weight}}).total, 1'000'000'000'000);
  EXPECT_EQ(holding_of(weight).bytes, 4'000'000'000'000);
  EXPECT_FALSE(holding_of(weight).fingerprint);
}

TEST(Holdings, DescribeATensor) {
  const Holding holding = holding_of(trainable({2, 3}, at::kBFloat16));
  EXPECT_THAT(holding.shape, ElementsAre(2, 3));
  EXPECT_EQ(std::tie(holding.dtype, holding.elements, holding.bytes), std::tuple("bfloat16", 6, 12));
  EXPECT_TRUE(holding.trainable && holding.constant);
  const std::vector<std::uint16_t> ones(6, 0x3F80);
  EXPECT_EQ(holding.fingerprint, fingerprint_bytes(std::as_bytes(std::span(ones))));
}

TEST(Holdings, StridesDoNotChangeAFingerprint) {
  EXPECT_TRUE(rc::check([] {
    const auto size = rc::gen::inRange<std::int64_t>(0, 12);
    const at::Tensor view =
        torch::randint(2, {*size, *size, *size}, *rc::gen::element(at::kFloat, at::kHalf, at::kChar))
            .transpose(*rc::gen::inRange(0, 3), 2)
            .slice(1, *size / 4, {}, 1 + *size / 4);
    RC_ASSERT(holding_of(view).fingerprint == holding_of(view.contiguous()).fingerprint);
    RC_ASSERT(holding_of(view).constant == (view.numel() == 0 || view.min().equal(view.max())));
  }));
}

TEST(Holdings, HugeTensorsAreReadInBoundedMemory) {
  const at::Tensor tall = torch::zeros({3'000'000, 2});
  for (const bool constant : {true, false}) {
    tall[-1][-1] = constant ? 0 : 1;
    const at::Tensor plain = tall.t().contiguous();
    const PeakMemory peak;
    const Holding expected = holding_of(plain);
    EXPECT_EQ(peak.bytes(), 0);
    const Holding strided = holding_of(tall.t());
    EXPECT_EQ(peak.bytes(), 4 << 20);
    EXPECT_EQ(std::tie(strided.fingerprint, strided.constant, strided.bytes),
              std::tuple(expected.fingerprint, constant, 24'000'000));
  }
}

TEST(Holdings, ReadUnusualTensors) {
  const at::Tensor complex = torch::randn({5}, at::kComplexFloat);
  EXPECT_EQ(holding_of(complex.conj()).fingerprint, holding_of(complex.conj_physical()).fingerprint);
  EXPECT_EQ(holding_of(torch::eye(3).to_sparse()).fingerprint, holding_of(torch::eye(3).to_sparse()).fingerprint);
  EXPECT_NE(holding_of(torch::eye(3).to_sparse()).fingerprint,
            holding_of(torch::eye(3).flip(0).to_sparse()).fingerprint);
  const at::Tensor freed = torch::ones(100);
  freed.storage().unsafeGetStorageImpl()->reset();
  EXPECT_FALSE(holding_of(freed).fingerprint);
}

}  // namespace
}  // namespace apex_hooks
