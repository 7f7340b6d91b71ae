#include <torch/csrc/jit/api/module.h>

#include <apex_hooks/description.h>

#include "tests/hooks/model/support.h"

namespace apex_hooks {
namespace {

namespace nn = torch::nn;
using testing::IsEmpty;
using testing::ThrowsMessage;
using torch::ones;

const nn::Module kNoWeights;

TEST(Shapes, AreReturnedByName) {
  nn::Linear linear(4, 2);
  const Shapes shapes = verify_shapes(linear, {{"out", 2}}, [&](ShapeCheck& check) {
    check.expect("y", linear(ones({3, 4})), "batch out", {.dtype = at::kFloat, .device = at::kCPU});
    check.expect("kv", {ones({3, 5}), ones({3, 6})}, "batch _");
  });
  EXPECT_EQ(shapes, (Shapes{{"y", {3, 2}}, {"kv[0]", {3, 5}}, {"kv[1]", {3, 6}}}));
}

TEST(Shapes, S4ABroadcastingPredictionFails) {
  const Probe probe = [](ShapeCheck& check) {
    check.expect("prediction", ones({4, 1}), "batch");
    check.expect("target", ones({4}), "batch");
  };
  EXPECT_THAT([&] { verify_shapes(kNoWeights, {}, probe); },
              ThrowsMessage<CheckError>(testing::StrEq("wrong shape for prediction\n"
                                                       "  expected: [4] for \"batch\", with batch = 4 from target\n"
                                                       "  got:      [4, 1]\n"
                                                       "  fix:      squeeze(1); left in, it may broadcast silently")));
}

TEST(Shapes, AllMismatchesAreReportedAndNoneCutsTheProbeShort) {
  const Findings findings = findings_of(kNoWeights, [](ShapeCheck& check) {
    check.expect("swapped", ones({3, 2}), "2 3");
    check.expect("typo", ones({3}), "a+b");
    check.expect("missing", at::Tensor(), "n");
    check.expect("kind", ones({3}), "3", {.dtype = at::kHalf, .device = at::kMeta});
    check.expect("list", {ones(1), ones(2)}, "1");
    throw 42;  // NOLINT(bugprone-std-exception-baseclass)
  });
  EXPECT_EQ(findings.size(), 6);
  EXPECT_THAT(to_string(findings), has_all("transpose(0, 1)", "pattern for typo", "missing has no shape", "list[1]",
                                           "wrong dtype and device for kind", "dtype float16; device meta",
                                           "dtype float32; device cpu", "not a std::exception"));
}

TEST(Shapes, AFailingMatmulNamesItsModuleAndBothShapes) {
  nn::Sequential ffn({{"up", nn::Linear(8, 32)}, {"down", nn::Linear(48, 8)}});
  EXPECT_THAT(findings_of({{"ffn", ffn}}, [&](ShapeCheck&) { ffn->forward(ones({16, 8})); }),
              is_one(Status::fail, "in ffn.down", "[16, 32] and [48, 8]"));

  torch::jit::Module script("Head");
  script.register_parameter("weight", trainable({5, 2}), false);
  script.define("def forward(self, x):\n  return x @ self.weight\n");
  EXPECT_THAT(findings_of({{"head", script}}, [&](ShapeCheck&) { script.forward({ones({3, 4})}); }),
              is_one(Status::fail, "in head", "[3, 4] and [5, 2]"));
}

TEST(Shapes, ManyMismatchesAreCounted) {
  const Findings findings =
      findings_of(kNoWeights, [](ShapeCheck& check) { check.expect("x", std::vector(100, ones(1)), "2"); });
  EXPECT_EQ(findings.size(), 65);
  EXPECT_THAT(findings.back().what, has_all("36 other tensors"));
}

TEST(Shapes, InsideAStep) {
  Dims dims = {{"tensor", 2}};
  EXPECT_FALSE(find_mismatch("q", ones({3, 4}), "batch heads/tensor", {}, dims));
  EXPECT_EQ(dims, (Dims{{"batch", 3}, {"heads", 8}, {"tensor", 2}}));
  EXPECT_THAT(find_mismatch("k", ones({3, 8}), "batch heads/tensor", {}, dims).value().expected, has_all("[3, 4]"));
  EXPECT_THAT(find_mismatch("k", ones(3), "*", {}, dims).value().what, has_all("cannot use the pattern for k"));
}

TEST(UnregisteredWeights, S5ALayerThatWasNotRegistered) {
  nn::Linear first(4, 4);
  nn::Linear second(4, 2);
  EXPECT_EQ(count_parameters(second).total, 10);
  for (const bool with_gradients : {true, false}) {
    for (const at::Tensor& input : {ones({3, 4}), trainable({3, 4}), trainable({2, 3, 4}), ones({4})}) {
      const torch::AutoGradMode mode(with_gradients);
      EXPECT_THAT(findings_of(second, [&](ShapeCheck&) { second(first(input)); }),
                  is_one(Status::fail, "missing from parameters(): 2 tensors, 20 elements", "[4, 4] in aten::"));
    }
  }
}

TEST(UnregisteredWeights, InOtherOperators) {
  nn::Linear linear(4, 4);
  nn::Embedding embedding(9, 4);
  nn::LSTM lstm(4, 4);
  const at::Tensor log_scale = trainable({4});
  const auto lost = [&](const std::function<void()>& work) {
    return findings_of({{"fc", linear}}, [&](ShapeCheck&) { work(); });
  };
  EXPECT_THAT(lost([&] { linear(embedding(torch::arange(3))); }), is_one(Status::fail, "1 tensor, 36 elements"));
  EXPECT_THAT(lost([&] { lstm(linear(ones({2, 3, 4}))); }), is_one(Status::fail, "4 tensors, 160 elements"));
  EXPECT_THAT(lost([&] { (2 * log_scale).exp() * linear(ones({3, 4})); }),
              is_one(Status::fail, "[4] in aten::mul after fc"));
}

TEST(UnregisteredWeights, InTorchScript) {
  torch::jit::Module script("Net");
  script.register_parameter("weight", trainable({4, 4}), false);
  script.register_attribute("lost", c10::TensorType::get(), trainable({4, 2}));
  script.define("def forward(self, x):\n  return x @ self.weight @ self.lost\n");
  EXPECT_THAT(findings_of(script, [&](ShapeCheck&) { script.forward({ones({3, 4})}); }),
              is_one(Status::fail, "1 tensor, 8 elements"));
}

TEST(UnregisteredWeights, InputsAndTeachersAreNot) {
  nn::Linear linear(4, 4);
  nn::Linear teacher(4, 4);
  const at::Tensor x = trainable({3, 4});
  const at::Tensor target = trainable({3, 4});
  const at::Tensor column = trainable({4, 3});
  const at::Tensor shown = trainable({4});
  EXPECT_THAT(findings_of(linear,
                          [&](ShapeCheck& check) {
                            check.expect("shown", shown, "4");
                            const at::Tensor y = linear(x.relu()) * shown * trainable({4}) + x;
                            torch::mse_loss(y - target, target).backward();
                            torch::matmul(linear->weight, column);
                            const torch::NoGradGuard no_grad;
                            teacher(y);
                          }),
              IsEmpty());
}

TEST(UnregisteredWeights, GatheredCopiesAreNot) {
  const at::Tensor shard = trainable({8});
  const auto gather = [&] { return torch::cat({shard, shard}).view({4, 4}); };
  const at::Tensor in_advance = gather().detach().requires_grad_();
  const at::Tensor refilled = trainable({4, 4});
  const std::vector<std::function<at::Tensor()>> ways = {
      gather,
      [&] { return gather().detach().requires_grad_(); },
      [&] { return at::Tensor(in_advance); },
      [&] {
        refilled.detach().copy_(gather().detach());
        return at::Tensor(refilled);
      },
  };
  for (const auto& weight : ways) {
    SCOPED_TRACE(&weight - ways.data());
    EXPECT_THAT(findings_of({{"shard", shard}}, [&](ShapeCheck&) { torch::linear(ones({3, 4}), weight()); }),
                IsEmpty());
  }
}

class Decoder : public testing::Test {
 protected:
  Findings findings(const Dims& dims = {}) const {
    return run_probe(kNoWeights, dims, [&](ShapeCheck& check) { check.expect(outputs); }, &config).findings;
  }

  const ModelDescription config = {
      .vocab = 101,
      .hidden = 32,
      .layers = {{.attention = {.kv_heads = 2, .key_width = 8, .value_width = 8, .window = 4}},
                 {.attention = {.latent = LatentDescription{.kv_rank = 12, .rope_width = 6, .rope_heads = 2}}}},
      .extra_heads = 2};
  DecoderOutputs outputs = {
      .tokens = ones({1, 16}),
      .logits = ones({1, 16, 101}),
      .hidden_states = ones({1, 16, 32}),
      .spec_logits = {ones({1, 16, 101}), ones({1, 16, 101})},
      .caches = {{ones({1, 2, 4, 8}), ones({1, 2, 4, 8})}, {ones({1, 16, 12}), ones({1, 2, 16, 6})}}};
};

TEST_F(Decoder, HealthyOutputsPass) {
  EXPECT_THAT(findings(), IsEmpty());
  outputs = {.tokens = ones({5, 3}), .caches = {{ones({5, 2, 3, 8}), ones({5, 2, 3, 8})}, {}}};
  EXPECT_THAT(findings(), IsEmpty());
}

TEST_F(Decoder, AnUncutCacheFails) {
  outputs.caches[0][1] = ones({1, 2, 16, 8});
  EXPECT_THAT(findings(), is_one(Status::fail, "caches[0][1]", "[1, 2, 4, 8]", "window = 4", "[1, 2, 16, 8]"));
}

TEST_F(Decoder, MissingHeadsAndLayersFail) {
  outputs.spec_logits.pop_back();
  outputs.caches.pop_back();
  EXPECT_THAT(to_string(findings()), has_all("wrong number of spec_logits", "wrong number of layers"));
  outputs = {.caches = {{}}, .first_layer = 2};
  EXPECT_THAT(findings({{"pipeline", 2}}), is_one(Status::fail, "from layer 2"));
}

TEST_F(Decoder, ALaterStageOfATensorParallelJob) {
  outputs = {.logits = ones({1, 16, 50}),
             .spec_logits = {ones({1, 16, 51}), ones({1, 16, 101})},
             .caches = {{ones({1, 16, 12}), ones({1, 1, 16, 6})}},
             .first_layer = 1};
  EXPECT_THAT(findings({{"tensor", 2}, {"pipeline", 2}}), IsEmpty());
  EXPECT_EQ(findings({{"pipeline", 2}}).size(), 3);
}

TEST_F(Decoder, WithoutAConfigNothingIsClaimed) {
  EXPECT_THAT(findings_of(kNoWeights, [&](ShapeCheck& check) { check.expect(outputs); }),
              is_one(Status::warn, "--apex-model-config"));
}

}  // namespace
}  // namespace apex_hooks
