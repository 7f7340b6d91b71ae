// Steps, weights, duplicates, threads and graphs.
#include <atomic>
#include <thread>

#include <gmock/gmock.h>
#include <rapidcheck.h>
#include <sys/wait.h>
#include <torch/jit.h>

#include "hooks/tap/watch.h"
#include "tests/hooks/tap/support.h"

namespace apex_hooks::tap_test {
namespace {

using testing::HasSubstr;
using torch::linear;
using torch::randn;

constexpr std::int64_t kLayer = 2L * 4 * 16 * 16;
constexpr Flops kStep = {.forward = kLayer, .backward = 2 * kLayer};

Tensor input() { return trained({4, 16}); }
void one_layer() { linear(randn({4, 16}), randn({16, 16})); }

TEST(CountFlops, N2EachReadingStandsAlone) {
  torch::nn::Linear layer(8, 16);
  for (int reading = 0; reading < 4; ++reading) {
    EXPECT_EQ(flops_of([&] { layer(randn({2, 5, 8})); }).forward, 2560);
    layer(randn({2, 5, 8}));
  }
}

TEST(CountFlops, NestsAndSurvivesAnError) {
  const Flops outer = flops_of([] {
    EXPECT_EQ(flops_of(one_layer).forward, kLayer);
    EXPECT_THROW(count_flops([] { randn({2, 3}).mm(randn({4, 5})); }), c10::Error);
    one_layer();
  });
  EXPECT_EQ(outer.forward, 2 * kLayer);
}

TEST(CountFlops, ChangesNoBit) {
  const auto train = [] {
    torch::manual_seed(1);
    const Tensor weight = trained({8, 8});
    const Switched autocast = bf16_autocast(at::kCPU);
    const Tensor hidden = linear(randn({1, 2, 6, 8}), weight);
    torch::scaled_dot_product_attention(hidden, hidden, hidden, {}, 0.1, true).sum().backward();
    return weight.grad();
  };
  const Tensor without = train();
  Tensor with;
  EXPECT_GT(flops_of([&] { with = train(); }).backward, 0);
  EXPECT_TRUE(with.equal(without));
}

TEST(CountFlops, TorchScript) {
  const auto unit = torch::jit::compile("def f(x, w):\n  return torch.relu(torch.mm(x, w))\n");
  for (int run = 0; run < 3; ++run) {  // it is profiled, then optimised
    EXPECT_EQ(step_of([&] { return unit->run_method("f", input(), trained({16, 16})).toTensor(); }), kStep);
  }
}

// With one meter and gradients on, products take the short way, which remembers each weight.
TEST(Meter, ProductsGoToWhatTheirOperandIsAtTheTime) {
  EXPECT_TRUE(rc::check([] {
    const Tensor weights[] = {trained({16, 16}), trained({16, 16})};
    const std::string names[] = {"a", "b"};
    std::string bound[2];
    std::string marked[2];
    Calls expected;
    Meter meter;
    enum Action : std::uint8_t { kBind, kMark, kCloseStep, kTrain };
    const auto coin = rc::gen::element(0, 1);
    const auto action = rc::gen::element(kBind, kMark, kCloseStep, kTrain, kTrain, kTrain);
    meter.bind({}, {}, false);
    for (const auto& [what, weight, name] :
         *rc::gen::container<std::vector<std::tuple<Action, int, int>>>(rc::gen::tuple(action, coin, coin))) {
      if (what == kBind) {
        meter.bind({{names[name], &weights[weight]}}, {}, false);
        bound[weight] = names[name];
        bound[1 - weight] = "";
      } else if (what == kMark) {
        mark_copy(weights[weight], marked[weight] = "copy of " + names[name]);
      } else if (what == kCloseStep) {
        meter.close_step();
      } else {
        linear(input(), weights[weight]).sum().backward();
        RC_ASSERT(total(meter.take()) == kStep);
        ++expected[marked[weight].empty() ? bound[weight] : marked[weight]];
      }
    }
    meter.close_step();
    Calls reported;
    for (const WeightWork& work : meter.by_weight()) {
      const std::int64_t calls = reported[work.name] = static_cast<std::int64_t>(work.flops.forward) / kLayer;
      RC_ASSERT(work.flops.backward == 2 * kLayer * calls);
      RC_ASSERT(work.rows == (work.name.empty() ? 0 : 4 * calls));
    }
    RC_ASSERT(reported == expected);
  }));
}

TEST(Meter, AnUncountedOperatorIsActivity) {
  const Meter meter;
  const std::uint64_t before = meter.activity();
  torch::fft::rfft(randn({8}));
  EXPECT_NE(meter.activity(), before);
}

TEST(Threads, AreCountedAfterTheyExit) {
  const Flops flops = flops_of([] {
    for (int round = 0; round < 3; ++round) {
      std::vector<std::jthread> threads(4);
      for (std::jthread& thread : threads) {
        thread = std::jthread([] {
          for (int i = 0; i < 50; ++i) linear(input(), trained({16, 16})).sum().backward();
        });
      }
    }
  });
  EXPECT_EQ(flops, (Flops{.forward = 600 * kLayer, .backward = 1200 * kLayer}));
}

// Both threads start from the same sequence number.
TEST(Threads, BackwardFindsTheNotesOfTheThreadThatRanForward) {
  const Flops flops = step_of([] {
    Tensor sum = torch::zeros({});
    for (const std::int64_t window : {4, 0}) {
      std::jthread([&] {
        const AttentionMask mask({.causal = true, .window = window});
        const Tensor heads = trained({1, 4, 16, 8});
        sum = sum + attend_by_hand(heads, heads, heads);
      }).join();
    }
    return sum;
  });
  EXPECT_EQ(flops.backward, 2 * 128 * (58 + 136));
}

TEST(Threads, MetersComeAndGoWhileOthersRun) {
  const Tensor weight = randn({16, 16});
  Meter lasting;
  std::atomic<std::int64_t> calls = 0;
  std::int64_t taken = 0;
  {
    const auto work = [&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++calls) linear(input(), weight).sum().backward();
    };
    const std::jthread first(work), second(work);
    for (int round = 0; round < 200 || calls < 200; ++round) {
      Meter brief;
      brief.bind({{"layer.weight", &weight}}, {}, false);
      lasting.bind({{"layer.weight", &weight}}, {}, false);
      mark_copy(randn({4}), "layer.weight");
      taken += total(lasting.take()).model();
      lasting.close_step();
      lasting.by_weight();
      lasting.last_module();
    }
  }
  EXPECT_EQ(taken + total(lasting.take()).model(), 2 * kLayer * calls);
}

TEST(Threads, AForkedChildCounts) {
  const Tensor weight = randn({16, 16});
  Meter meter;
  meter.bind({{"weight", &weight}}, {}, false);
  const std::jthread locking([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) mark_copy(weight, "weight");
  });
  for (int round = 0; round < 5; ++round) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      _exit(count_flops(one_layer).forward == kLayer ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
}

// A rank that is not the first along the `tensor` axis. Names that start with "shared" are replicated.
class SecondRank : public testing::Test {
 protected:
  SecondRank() { bind({{"split.weight", &split}, {"shared.weight", &shared}}); }

  void bind(const std::vector<NamedWeight>& weights) {
    meter.bind(weights, [](const std::string& name) { return name.starts_with("shared"); }, true);
  }

  Flops step(const std::function<Tensor()>& forward) {
    forward().sum().backward();
    meter.close_step();
    return total(meter.take());
  }

  Calls forward_by_weight() {
    Calls forward;
    for (const WeightWork& work : meter.by_weight()) forward[work.name] = static_cast<std::int64_t>(work.flops.forward);
    return forward;
  }

  static constexpr Flops kDuplicate = {.duplicate = 3 * kLayer};
  Tensor split = trained({16, 16});
  Tensor shared = trained({16, 16});
  Meter meter;
};

TEST_F(SecondRank, WorkOnAReplicatedWeightIsDuplicate) {
  EXPECT_EQ(step([&] { return linear(input(), split); }), kStep);
  EXPECT_EQ(step([&] { return linear(input(), shared); }), kDuplicate);
  EXPECT_EQ(step([&] { return shared.mm(input().t()); }), kDuplicate);
  EXPECT_EQ(step([&] { return Multiply::apply(input(), shared); }), kDuplicate);
  EXPECT_EQ(step([&] { return linear(input(), shared.narrow(0, 8, 8)); }), Flops{.duplicate = 3 * kLayer / 2});
  EXPECT_EQ(step([&] { return torch::conv1d(input().unsqueeze(2), shared.unsqueeze(2)); }), kDuplicate);
  EXPECT_EQ(step_of([&] { return linear(input(), shared); }), kStep) << "count_flops has no layout";
}

TEST_F(SecondRank, AttentionFollowsTheWeightBeforeIt) {
  const auto after = [](const Tensor& weight) {
    const Tensor heads = linear(input(), weight).view({1, 1, 4, 16});
    return torch::scaled_dot_product_attention(heads, heads, heads, {}, 0, true);
  };
  constexpr std::int64_t kSeen = 64L * 10;
  EXPECT_EQ(step([&] { return after(shared); }), Flops{.duplicate = 3 * (kLayer + kSeen)});
  EXPECT_EQ(step([&] { return after(split); }),
            (Flops{.forward = kLayer + kSeen, .backward = 2 * (kLayer + kSeen), .masked = 3L * 64 * 6}));
  const WeightWork work = meter.by_weight().back();
  EXPECT_EQ(work.name, "split.weight");
  EXPECT_EQ(work.attention, kSeen);
  EXPECT_EQ(work.attention_backward, 2 * kSeen);
  EXPECT_EQ(work.rows, 4);
}

TEST_F(SecondRank, AWorkScopeOverridesTheWeightInBackwardToo) {
  const auto classed = [](Work work, const Tensor& weight) {
    const WorkScope scope(work);
    return Checkpoint::apply(linear(input(), weight), [&](const Tensor& hidden) { return linear(hidden, weight); });
  };
  EXPECT_EQ(step([&] { return classed(Work::split, shared); }),
            (Flops{.forward = 2 * kLayer, .backward = 4 * kLayer, .recompute = kLayer}));
  EXPECT_EQ(step([&] { return classed(Work::replicated, split); }), Flops{.duplicate = 7 * kLayer});
}

TEST_F(SecondRank, AnOperatorWithoutANodeLeavesTheLastNoteAlone) {
  const Flops flops = step([&] {
    Tensor output = input().mm(split);
    const torch::NoGradGuard no_grad;
    input().mm(shared);
    return output;
  });
  EXPECT_EQ(flops, (Flops{.forward = kLayer, .backward = 2 * kLayer, .duplicate = kLayer}));
}

TEST_F(SecondRank, AutocastCopiesStandForTheirWeights) {
  const auto both = [&] {
    const Switched autocast = bf16_autocast(at::kCPU);
    return linear(linear(linear(input(), split), shared), split);
  };
  EXPECT_EQ(step(both), (Flops{.forward = 2 * kLayer, .backward = 4 * kLayer, .duplicate = 3 * kLayer}));
  split.set_requires_grad(false);
  shared.set_requires_grad(false);
  for (int repeat = 0; repeat < 50; ++repeat) {
    EXPECT_EQ(step(both), (Flops{.forward = 2 * kLayer, .backward = 2 * kLayer, .duplicate = 2 * kLayer}));
  }
}

TEST_F(SecondRank, AGatheredWeightIsTracedThroughTheGraph) {
  EXPECT_EQ(step([&] { return linear(input(), Gather::apply(shared)); }), kDuplicate);
  EXPECT_EQ(step([&] { return linear(input(), Gather::apply(split)); }), kStep);
}

TEST_F(SecondRank, APrunedOrNormalisedWeightIsStillThatWeight) {
  const std::vector<std::function<Tensor()>> forms = {
      [&] { return shared * (randn({16, 16}) > 0); },
      [&] { return shared / shared.norm(); },
      [&] { return torch::_weight_norm(shared, trained({16, 1})); },
  };
  for (const auto& form : forms) {
    EXPECT_EQ(step([&] { return linear(linear(input(), split), form()); }),
              (Flops{.forward = kLayer, .backward = 2 * kLayer, .duplicate = 3 * kLayer}));
  }
  const auto gated = [&] { return (shared * linear(trained({16, 16}), split)).mm(input().t()); };
  EXPECT_EQ(step(gated).duplicate, 0) << "a weight times an activation is an activation";
}

TEST_F(SecondRank, EachWayOfMultiplyingIsBookedUnderItsWeight) {
  const std::vector<std::function<Tensor(const Tensor&, const Tensor&)>> ways = {
      [](const Tensor& x, const Tensor& weight) { return linear(x, weight); },
      [](const Tensor& x, const Tensor& weight) { return linear(x, weight, trained({16})); },
      [](const Tensor& x, const Tensor& weight) { return weight.mm(x.t()).t(); },
      [](const Tensor& x, const Tensor& weight) { return x.unsqueeze(0).bmm(weight.unsqueeze(0)).squeeze(0); },
      [](const Tensor& x, const Tensor& weight) { return Multiply::apply(x, weight); },
  };
  EXPECT_TRUE(rc::check([&] {
    Meter fresh;
    fresh.bind({{"a", &split}, {"b", &shared}}, {}, false);
    std::map<std::string, std::array<std::int64_t, 3>> expected, reported;  // forward, backward and rows
    for (int steps = 0; steps < 2; ++steps) {
      const std::int64_t rows = *rc::gen::inRange(1, 6);
      const int backwards = *rc::gen::inRange(1, 3);
      Tensor x = trained({rows, 16});
      for (int layers = *rc::gen::inRange(1, 8); layers > 0; --layers) {
        const bool is_a = *rc::gen::arbitrary<bool>();
        x = ways[*rc::gen::inRange<std::size_t>(0, ways.size())](x, is_a ? split : shared);
        auto& [forward, backward, taken] = expected[is_a ? "a" : "b"];
        forward += 2 * rows * 16 * 16;
        backward += 4 * rows * 16 * 16 * backwards;
        taken += rows;
      }
      for (int left = backwards; left > 0; --left) x.sum().backward({}, /*retain_graph=*/left > 1);
      fresh.close_step();
    }
    for (const WeightWork& work : fresh.by_weight()) {
      reported[work.name] = {static_cast<std::int64_t>(work.flops.forward),
                             static_cast<std::int64_t>(work.flops.backward), work.rows};
    }
    RC_ASSERT(reported == expected);
  }));
}

TEST_F(SecondRank, EmbeddedTokensAreNotTheirWeight) {
  const AttentionMask mask({.causal = true});
  const WorkScope scope(Work::split);
  const Tensor tokens = torch::embedding(shared, torch::arange(4).unsqueeze(0));
  EXPECT_EQ(step([&] { return attend_by_hand(tokens, tokens, tokens); }).model(), 3 * 64 * 10);
}

TEST_F(SecondRank, SlicesOfAFlatBufferAreToldApart) {
  const Tensor flat = trained({512});
  const Tensor first = flat.narrow(0, 0, 256).view({16, 16}), second = flat.narrow(0, 256, 256).view({16, 16});
  bind({{"shared.first", &first}, {"split.second", &second}});
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(step([&] { return input().mm(first); }), kDuplicate);
    EXPECT_EQ(step([&] { return input().mm(second); }), kStep);
    const torch::NoGradGuard no_grad;
    flat.mul_(0.5);  // as an optimizer does, after which the views get new nodes
  }
}

TEST_F(SecondRank, MarkedCopiesMayNameThePartsOfAFlatBuffer) {
  const Tensor shard = trained({512});
  bind({{"flat", &shard}});
  const auto block = [&](const Tensor& hidden) {
    const auto parts = Gather::apply(shard).view({2, 16, 16}).unbind();
    mark_copy(parts[0], "split.weight");
    mark_copy(parts[1], "shared.weight");
    const Switched autocast = bf16_autocast(at::kCPU);
    return linear(linear(hidden, parts[0]), parts[1]);
  };
  EXPECT_EQ(step([&] { return Checkpoint::apply(input(), block); }),
            (Flops{.forward = kLayer, .backward = 2 * kLayer, .recompute = kLayer, .duplicate = 4 * kLayer}));
  EXPECT_EQ(forward_by_weight(), (Calls{{"shared.weight", 0}, {"split.weight", kLayer}}));
}

TEST_F(SecondRank, AReusedBufferIsWhatItWasLastMarkedAs) {
  const Tensor buffer = trained({32, 16});
  mark_copy(buffer.narrow(0, 16, 16), "shared.weight");
  EXPECT_EQ(step([&] { return linear(input(), buffer.narrow(0, 16, 16)); }), kDuplicate);
  mark_copy(buffer, "split.weight");
  EXPECT_EQ(step([&] { return linear(input(), buffer.narrow(0, 16, 16)); }), kStep);
}

TEST_F(SecondRank, FreedMemoryHasNoIdentity) {
  const auto storage = shared.storage().getWeakStorageImpl();
  shared.reset();
  EXPECT_TRUE(storage.expired());
  for (int round = 0; round < 100; ++round) {
    mark_copy(randn({16, 16}), "shared.weight");
    split.to(torch::kBFloat16);
    one_layer();
  }
  meter.close_step();
  EXPECT_EQ(forward_by_weight(), (Calls{{"", 100 * kLayer}}));
}

TEST_F(SecondRank, RebindingKeepsOldWorkUnderItsName) {
  step([&] { return linear(input(), split); });
  const Tensor loaded = trained({16, 16});
  bind({{"loaded.weight", &loaded}});
  step([&] { return linear(linear(input(), loaded), split); });
  EXPECT_EQ(forward_by_weight(), (Calls{{"", kLayer}, {"loaded.weight", kLayer}, {"split.weight", kLayer}}));
}

TEST_F(SecondRank, TwoMetersKnowOnlyTheirOwnWeights) {
  const Tensor other_weight = trained({16, 16});
  Meter other;
  other.bind({{"shared.weight", &other_weight}}, {}, false);
  EXPECT_EQ(step([&] { return linear(input(), other_weight); }), kStep);
  EXPECT_EQ(step([&] { return linear(input(), shared); }), kDuplicate);
  EXPECT_EQ(total(other.take()).model(), 6 * kLayer);
}

TEST_F(SecondRank, ALongGraphLosesNoNote) {
  const Flops flops = step([&] {
    Tensor hidden = input();
    for (int layer = 0; layer < 1500; ++layer) hidden = hidden.mm(layer % 3 == 0 ? shared : split).tanh();
    return hidden;
  });
  EXPECT_EQ(flops, (Flops{.forward = 1000 * kLayer, .backward = 2000 * kLayer, .duplicate = 1500 * kLayer}));
}

TEST_F(SecondRank, ByWeightHoldsTheUnpausedWorkOfFinishedSteps) {
  EXPECT_TRUE(rc::check([&] {
    Meter fresh;
    fresh.bind({{"a", &split}, {"b", &shared}}, {}, false);
    Calls finished, open;
    bool paused = false;
    for (const int action : *rc::gen::container<std::vector<int>>(rc::gen::inRange(0, 4))) {
      if (action < 2) {
        linear(input(), action == 0 ? split : shared);
        RC_ASSERT(total(fresh.take()).forward == kLayer);
        if (!paused) open[action == 0 ? "a" : "b"] += kLayer;
      } else if (action == 2) {
        fresh.set_paused(paused = !paused);
      } else {
        fresh.close_step();
        for (const auto& [name, flops] : std::exchange(open, {})) finished[name] += flops;
      }
    }
    Calls reported;
    for (const WeightWork& work : fresh.by_weight())
      reported[work.name] = static_cast<std::int64_t>(work.flops.forward);
    RC_ASSERT(reported == finished);
  }));
}

TEST_F(SecondRank, N1TotalsPassSixtyFourBits) {
  const Tensor weight = torch::empty({1'000'000, 1'000'000}, torch::kMeta);
  bind({{"vast", &weight}});
  for (int step = 0; step < 6; ++step) {
    torch::empty({2'000'000, 1'000'000}, torch::kMeta).mm(weight);
    EXPECT_EQ(total(meter.take()).forward, 4'000'000'000'000'000'000);
    meter.close_step();
  }
  EXPECT_EQ(meter.by_weight().at(0).flops.forward, 24e18L);
}

TEST_F(SecondRank, TheLastModuleIsThatOfAnyThread) {
  EXPECT_EQ(meter.last_module(), "");
  const std::uint64_t before = meter.activity();
  const Tensor loss = linear(linear(input(), split), shared).sum();
  EXPECT_EQ(meter.last_module(), "shared");
  EXPECT_NE(meter.activity(), before);
  std::jthread([&] { loss.backward(); }).join();
  EXPECT_EQ(meter.last_module(), "split");
  linear(input(), shared);
  EXPECT_EQ(meter.last_module(), "shared");
}

TEST_F(SecondRank, AGraphIsCountedWhenItIsReplayed) {
  const GraphFlops graph([&] {
    linear(linear(linear(input(), split), shared), split).sum().backward();
    torch::fft::rfft(randn({8}));
  });
  EXPECT_EQ(total(meter.take()), Flops{});
  graph.replayed();
  graph.replayed();
  EXPECT_EQ(total(meter.take()), (Flops{.forward = 4 * kLayer, .backward = 8 * kLayer, .duplicate = 6 * kLayer}));
  EXPECT_EQ(meter.uncounted(), (Calls{{"aten::_fft_r2c", 2}}));

  EXPECT_THROW(GraphFlops([] { throw std::runtime_error("capture failed"); }), std::runtime_error);
  EXPECT_EQ(step([&] { return linear(input(), split); }), kStep);
}

TEST_F(SecondRank, AWatchNamesAFailingMatmulAndLeavesNoTrace) {
  const Tensor up = randn({64, 48});
  {
    const Watch watch({{"blocks.0.up.weight", &up}});
    linear(input(), split);
    EXPECT_THAT([&] { linear(randn({16, 32}), up); },
                testing::ThrowsMessage<c10::Error>(HasSubstr("in blocks.0.up: aten::mm of [16, 32] and [48, 64]")));
    linear(randn({16, 48}), up);
    EXPECT_THAT(
        [&] { randn({2, 3, 4}).bmm(randn({2, 5, 6})); },
        testing::ThrowsMessage<c10::Error>(HasSubstr("after blocks.0.up: aten::bmm of [2, 3, 4] and [2, 5, 6]")));
  }
  EXPECT_EQ(step([&] { return linear(input(), split); }), kStep);
}

}  // namespace
}  // namespace apex_hooks::tap_test
