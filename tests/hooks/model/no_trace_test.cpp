#include <thread>

#include <ATen/autocast_mode.h>
#include <ATen/record_function.h>
#include <torch/csrc/jit/api/module.h>

#include "tests/hooks/model/support.h"

namespace apex_hooks {
namespace {

namespace nn = torch::nn;
using testing::IsEmpty;

/// Runs `work` as a probe, which must give no finding.
void probe(const Model& model, const std::function<void()>& work) {
  EXPECT_THAT(findings_of(model, [&](ShapeCheck&) { work(); }), IsEmpty());
}

TEST(NoTrace, C1ModesGradientsAndCallbacks) {
  nn::Sequential model(nn::Linear(2, 2), nn::Linear(2, 2));
  model[1]->eval();
  const at::Tensor weight = model->parameters().front();
  const at::Tensor gradient = weight.mutable_grad() = torch::full({2, 2}, 3.0);
  const at::Tensor input = trainable({1, 2});
  for (const bool throws : {false, true}) {
    const Findings findings = findings_of(model, [&](ShapeCheck&) {
      model->train(throws);
      model->forward(input).sum().backward();
      weight.set_requires_grad(false);
      c10::GradMode::set_enabled(false);
      if (throws) model->forward(torch::ones({1, 5}));
    });
    EXPECT_EQ(findings.size(), throws ? 1 : 0);
    EXPECT_TRUE(model->is_training() && model[0]->is_training() && !model[1]->is_training());
    EXPECT_TRUE(c10::GradMode::is_enabled() && weight.requires_grad());
    EXPECT_TRUE(weight.grad().is_same(gradient) && gradient.equal(torch::full({2, 2}, 3.0)));
    EXPECT_FALSE(model->parameters().back().grad().defined() || input.grad().defined());
    EXPECT_FALSE(at::hasCallbacks());
  }
}

TEST(NoTrace, C2BatchNormStatistics) {
  for (const std::int64_t features : {1, 50'000}) {
    nn::BatchNorm1d norm(features);
    probe(norm, [&] {
      norm(torch::tensor({1.F, 3.F, 5.F, 7.F}).view({4, 1}).repeat({1, features}));
      EXPECT_FLOAT_EQ(norm->running_mean[0].item<float>(), 0.4F);
    });
    EXPECT_TRUE(norm->running_mean.equal(torch::zeros(features)));
    EXPECT_TRUE(norm->running_var.equal(torch::ones(features)));
    EXPECT_EQ(norm->num_batches_tracked.item<int>(), 0);
  }
}

TEST(NoTrace, C3RandomNumbers) {
  nn::Dropout dropout(0.5);
  const auto draw = [&](bool checked) {
    torch::manual_seed(7);
    torch::randn(3);  // an odd number leaves half of a normal pair in the generator
    if (checked) probe(dropout, [&] { dropout(torch::randn({4, 5})); });
    return torch::randn(8);
  };
  EXPECT_TRUE(draw(true).equal(draw(false)));
}

TEST(NoTrace, BuffersHoweverTheyAreChanged) {
  const at::Tensor weight = trainable({});
  const std::vector<std::function<void(at::Tensor&)>> changes = {
      [](at::Tensor& buffer) { buffer.slice(0, 1, 2).add_(1); },
      [](at::Tensor& buffer) { buffer.data().mul_(2); },
      [](at::Tensor& buffer) { buffer = buffer + 1; },
      [](at::Tensor& buffer) { buffer.set_data(torch::zeros({2, 2}, at::kHalf)); },
      [](at::Tensor& buffer) { buffer.resize_({2 * buffer.numel()}).zero_(); },
      [](at::Tensor& buffer) {
        buffer.resize_({0});
        torch::zeros_out(buffer, {3});
      },
      [](at::Tensor& buffer) { at::_foreach_add_({buffer}, 1); },
      [&](at::Tensor& buffer) { buffer.add_(weight); },
  };
  for (const std::int64_t size : {3, 100'000}) {
    for (const auto& change : changes) {
      SCOPED_TRACE(&change - changes.data());
      nn::Module module;
      at::Tensor& buffer = module.register_buffer("state", torch::ones(size));
      probe({{"module", module}, {"weight", weight}}, [&] { change(buffer); });
      EXPECT_TRUE(buffer.equal(torch::ones(size)));
      EXPECT_FALSE(buffer.requires_grad());
      EXPECT_EQ(buffer._version(), 0);
    }
  }
}

TEST(NoTrace, LooseExpandedAndInferenceBuffers) {
  const at::Tensor base = torch::ones(3);
  const at::Tensor inferred = (c10::InferenceMode(), torch::ones(3));
  probe({{"expanded", Model::Buffer(base.expand({2, 3}))}, {"inferred", Model::Buffer(inferred)}}, [&] {
    base.data_ptr<float>()[1] = 5;
    const c10::InferenceMode inference;
    inferred.add_(1);
  });
  EXPECT_TRUE(base.equal(torch::ones(3)) && inferred.equal(torch::ones(3)));
}

TEST(NoTrace, WhatCannotBePutBackIsReported) {
  nn::Module module;
  at::Tensor member = module.register_buffer("mean", torch::ones(3));
  EXPECT_THAT(findings_of(module, [&](ShapeCheck&) { member = member + 1; }), is_one(Status::warn, "mean", "copy_()"));
  const at::Tensor large = module.register_buffer("large", torch::ones(100'000));
  EXPECT_THAT(findings_of(module, [&](ShapeCheck&) { std::thread([&] { large.add_(1); }).join(); }),
              is_one(Status::warn, "large", "could not be put back"));
}

TEST(NoTrace, WeightsThatTheForwardPassChanges) {
  nn::Embedding embedding(nn::EmbeddingOptions(4, 8).max_norm(0.1));
  const at::Tensor before = embedding->weight.detach().clone();
  probe(embedding, [&] { embedding(torch::arange(4)); });
  EXPECT_TRUE(embedding->weight.equal(before));
}

TEST(NoTrace, APendingBackwardStillRuns) {
  nn::Module module;
  const at::Tensor weight = module.register_parameter("weight", torch::ones(3));
  const at::Tensor scale = module.register_buffer("scale", torch::full({3}, 2.0));
  const at::Tensor loss = (weight * scale).sum();
  probe(module, [&] { scale.mul_(5); });
  loss.backward();
  EXPECT_TRUE(weight.grad().equal(torch::full({3}, 2.0)));
}

TEST(NoTrace, TheAutocastCacheKeepsNoCastOfTheProbe) {
  nn::Linear linear(nn::LinearOptions(2, 2).bias(false));
  const auto forward = [&] { return torch::mm(torch::ones({1, 2}), linear->weight); };
  probe(linear, [&] {
    at::autocast::set_autocast_enabled(at::kCPU, true);
    forward();
  });
  EXPECT_FALSE(at::autocast::is_autocast_enabled(at::kCPU));
  EXPECT_TRUE(at::autocast::is_autocast_cache_enabled());
  linear->weight.detach().fill_(3);
  at::autocast::set_autocast_enabled(at::kCPU, true);
  EXPECT_EQ(forward()[0][0].item<float>(), 6);
  at::autocast::set_autocast_enabled(at::kCPU, false);
  at::autocast::clear_cache();
}

TEST(NoTrace, TorchScriptAttributes) {
  torch::jit::Module script("Counter");
  script.register_attribute("training", c10::BoolType::get(), true);
  script.register_attribute("calls", c10::IntType::get(), 0);
  script.register_attribute("seen", c10::ListType::ofInts(), c10::List<std::int64_t>());
  script.register_buffer("sum", torch::zeros(2));
  script.register_buffer("last", torch::zeros(2));
  script.define(R"(
    def forward(self, x):
        self.calls += 1
        self.seen.append(1)
        self.sum.add_(x)
        self.last = x
        return x
  )");
  probe(script, [&] {
    script.eval();
    script.forward({torch::ones(2)});
  });
  EXPECT_TRUE(script.is_training());
  EXPECT_EQ(script.attr("calls").toInt(), 0);
  EXPECT_TRUE(script.attr("seen").toList().empty());
  for (const at::Tensor& buffer : script.buffers()) EXPECT_TRUE(buffer.equal(torch::zeros(2)));
}

TEST(NoTrace, TheProbeAddsOnlyItsActivationsToMemory) {
  nn::Linear linear(1024, 1024);
  const at::Tensor table = linear->register_buffer("table", torch::ones({1024, 1024}));
  linear->weight.mutable_grad() = torch::ones({1024, 1024});
  const PeakMemory peak;
  probe(linear, [&] {
    for (int i = 0; i < 10; ++i) linear(table.slice(0, 0, 16));
  });
  EXPECT_GE(peak.bytes(), 16 * 1024 * 4);
  EXPECT_LT(peak.bytes(), 16 * 1024 * 4 + 8192);  // and the state of the random generator
}

}  // namespace
}  // namespace apex_hooks
