// One rank from attach to summary, on a fake device clock.
#include <thread>

#include "tests/distributed/thread_group.h"
#include "tests/plugin/fixtures.h"

namespace apex_hooks::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

class Job : public ::testing::Test, public Recording {
 protected:
  Hooks attach_on(const std::string& device, std::optional<double> peak_tflops = {}) {
    settings.peak_tflops = peak_tflops;
    return Hooks(std::make_shared<Session>(*model, settings, Layout(), [&, device](const auto& /*parameters*/) {
      return std::make_unique<FakeDevice>(device, timeline);
    }));
  }

  // One second in which a device does `teraflops`.
  StepRecord one_step(const std::string& device, int teraflops, at::ScalarType type, std::optional<double> peak = {}) {
    Hooks hooks = attach_on(device, peak);
    multiply(teraflops, 1'000'000, 500'000, type);
    timeline.queued += 1;
    hooks.step();
    hooks.finish();
    return all<StepRecord>().back();
  }

  std::string messages_of(const std::string& kind) {
    std::string text;
    for (const EventRecord& event : all<EventRecord>()) text += event.kind == kind ? event.message + "\n" : "";
    return text;
  }

  torch::nn::Linear model{4, 4};
  FakeTimeline timeline;
  Options settings = options();
};

TEST_F(Job, T1TheStepIsTimedOnTheDeviceAndNeverWaitsForIt) {
  settings.every = 10;
  Hooks hooks = attach_on("GPU", 1);
  timeline.done = 0;
  for (int step = 0; step < 10; ++step) {
    multiply(2500, 1000, 1000);
    timeline.queued += 0.010;
    hooks.step();  // would never return if it waited
  }
  timeline.done = timeline.queued;
  hooks.finish();
  const auto steps = all<StepRecord>();
  ASSERT_EQ(steps.size(), 1);
  EXPECT_EQ(steps[0].steps, 10);
  EXPECT_NEAR(steps[0].seconds, 10 * 0.010, 1e-12);
  EXPECT_NEAR(*steps[0].mfu, 0.5, 1e-12);
}

TEST_F(Job, SettingTheHooksUpIsNoPartOfTheFirstStep) {
  Hooks hooks(std::make_shared<Session>(*model, settings, Layout(), [&](const auto& /*parameters*/) {
    auto device = std::make_unique<FakeDevice>("GPU", timeline);
    timeline.queued += 7;  // as when the tap is installed
    return device;
  }));
  timeline.queued += 1;
  hooks.step();
  hooks.finish();
  EXPECT_DOUBLE_EQ(all<StepRecord>().at(0).seconds, 1);
}

TEST_F(Job, T2PausesStayOutOfTheSteps) {
  Hooks hooks = attach_on("GPU", 1);
  for (int step = 1; step <= 4; ++step) {
    multiply(1, 2, 3);
    timeline.queued += 0.5;
    hooks.step({.tokens = 1000});
    if (step != 2) continue;
    Span pause = hooks.pause("eval");
    multiply(10, 10, 10);
    timeline.queued += 3;
    pause = hooks.pause("checkpoint");
    timeline.queued += 5;
  }
  multiply(7, 7, 7);  // after the last step, so in none
  hooks.finish();
  const SummaryRecord summary = all<SummaryRecord>().at(0);
  EXPECT_DOUBLE_EQ(*summary.tokens_per_second, 2000);
  EXPECT_EQ(summary.flops.model(), 4 * 12);
  EXPECT_DOUBLE_EQ(summary.pauses.at("eval").seconds, 3);
  EXPECT_EQ(summary.pauses.at("eval").flops, 2000);
  EXPECT_DOUBLE_EQ(summary.pauses.at("checkpoint").seconds, 5);
  WideCount by_module = 0;
  for (const ModuleRecord& module : summary.modules) by_module += module.forward + module.backward;
  EXPECT_EQ(by_module, 4 * 12);
}

TEST_F(Job, F7MicroBatchesMakeOneRecord) {
  Hooks hooks = attach_on("GPU", 0.01);
  for (int micro_batch = 0; micro_batch < 4; ++micro_batch) multiply(16, 77'184, 1);  // 2,469,888 FLOPs
  timeline.queued += 0.002;
  hooks.step({.tokens = 64});
  hooks.finish();
  ASSERT_EQ(all<StepRecord>().size(), 1);
  EXPECT_EQ(all<StepRecord>()[0].flops.model(), 9'879'552);
  EXPECT_NEAR(*all<StepRecord>()[0].mfu, 0.4939776, 1e-12);
}

TEST_F(Job, TimeIsSplitWithWaitingAheadOfPhases) {
  Hooks hooks = attach_on("GPU", 1);
  {
    const Span data = hooks.phase("data");
    timeline.queued += 2;
    const Span waiting = hooks.waiting();
    timeline.queued += 3;
  }
  timeline.capturing = true;
  std::ignore = hooks.waiting();
  timeline.capturing = false;
  timeline.queued += 4;
  hooks.step();
  hooks.finish();
  const TimeSplit time = all<StepRecord>().at(0).time;
  EXPECT_DOUBLE_EQ(time.phases.at("data"), 2);
  EXPECT_DOUBLE_EQ(*time.waiting, 3);
  EXPECT_DOUBLE_EQ(time.compute, 4);
}

TEST_F(Job, K1AGpuIsHeldAgainstItsDensePeak) {
  EXPECT_NEAR(*one_step("NVIDIA H100 80GB HBM3", 400, at::kBFloat16).mfu, 0.404, 0.0005);
  EXPECT_EQ(all<RunRecord>().at(0).peak.source, "table");
}

TEST_F(Job, K2AnUnknownGpuHasNoMfuUntilItIsGivenAPeak) {
  const StepRecord unknown = one_step("NVIDIA RTX A1000", 25, at::kBFloat16);
  EXPECT_EQ(unknown.mfu, std::nullopt);
  EXPECT_EQ(unknown.flops_per_second, 25e12);
  const auto checks = all<CheckRecord>();
  EXPECT_EQ(std::ranges::count(checks, Status::warn, &CheckRecord::status), 1);
  EXPECT_THAT(std::ranges::find(checks, "peak", &CheckRecord::name)->message, HasSubstr("--apex-peak-tflops"));
  EXPECT_EQ(messages_of("warning"), "");
  EXPECT_DOUBLE_EQ(*one_step("NVIDIA RTX A1000", 25, at::kBFloat16, 100).mfu, 0.25);
}

TEST_F(Job, ACheckWithNothingToLookAtDoesNotPass) {
  one_step("Tesla T4", 1, at::kFloat);
  EXPECT_EQ(std::ranges::count(all<CheckRecord>(), "dtypes", &CheckRecord::name), 1);
  EXPECT_EQ(std::ranges::count(all<CheckRecord>(), "optimizer", &CheckRecord::name), 0);
}

TEST_F(Job, ArithmeticWithNoPeakGivesNoMfu) {
  EXPECT_EQ(one_step("Tesla T4", 1, at::kBFloat16).mfu, std::nullopt);
  EXPECT_THAT(messages_of("warning"), HasSubstr("no known peak"));
}

TEST_F(Job, AGpuWithoutTf32RunsItAsFp32) {
  one_step("Tesla T4", 1, at::kFloat);
  EXPECT_EQ(all<RunRecord>().at(0).peak.flops_per_second[Arithmetic::tf32], 8.1e12);
}

TEST_F(Job, AnMfuOverOneIsFlaggedAndNotClamped) {
  EXPECT_DOUBLE_EQ(*one_step("GPU", 5, at::kFloat, 1).mfu, 5);
  EXPECT_THAT(messages_of("warning"), HasSubstr("MFU is over 1"));
}

TEST_F(Job, AGraphCountsOnEachReplayAndAnEmptyStepHasNoMfu) {
  Hooks hooks = attach_on("GPU", 1);
  const GraphFlops graph([] { multiply(2, 3, 4); });
  for (const int replays : {0, 0, 3}) {
    for (int i = 0; i < replays; ++i) graph.replayed();
    timeline.queued += 1;
    hooks.step();
  }
  hooks.finish();
  const auto steps = all<StepRecord>();
  EXPECT_EQ(steps.at(0).mfu, std::nullopt);
  EXPECT_EQ(steps.at(2).flops.model(), 3 * 48);
  EXPECT_EQ(all<EventRecord>().size(), 1);
  EXPECT_THAT(messages_of("warning"), HasSubstr("GraphFlops"));
}

TEST_F(Job, N1bTotalsPass64BitsWithoutWrapping) {
  Hooks hooks = attach_on("GPU", 1e7);
  for (int step = 0; step < 5; ++step) {
    multiply(2'000'000, 1'000'000, 1'000'000);
    timeline.queued += 1;
    hooks.step();
  }
  hooks.finish();
  EXPECT_EQ(all<SummaryRecord>().at(0).flops.model(), 2e19L);
  EXPECT_NEAR(*all<SummaryRecord>().at(0).mfu, 0.4, 1e-12);
}

TEST_F(Job, AResumedJobGoesOnCountingWithoutInflatingItsRates) {
  settings.first_step = 1001;
  settings.every = 4;
  Hooks hooks = attach_on("GPU", 1);
  for (int step = 0; step < 6; ++step) {
    timeline.queued += 1;
    hooks.log("lr", step);
    hooks.step({.tokens = 10});
  }
  hooks.finish();
  const auto steps = all<StepRecord>();
  ASSERT_EQ(steps.size(), 2);
  EXPECT_EQ(std::pair(steps[0].step, steps[0].steps), std::pair(1004L, 4L));
  EXPECT_EQ(std::pair(steps[1].step, steps[1].steps), std::pair(1006L, 2L));
  EXPECT_EQ(steps[1].metrics.at("lr"), 4.5);
  EXPECT_EQ(all<SummaryRecord>().at(0).steps, 6);
  EXPECT_EQ(all<SummaryRecord>().at(0).tokens_per_second, 10);
}

TEST_F(Job, AJobThatCatchesAFailedCheckStillGetsItsSummary) {
  Hooks hooks = attach_on("GPU", 1);
  EXPECT_THROW(hooks.verify_shapes({}, [](ShapeCheck& check) { check.expect("x", torch::ones({2}), "3"); }),
               CheckError);
  hooks.step({.samples = 0, .loss = std::nan("")});
  hooks.finish();
  EXPECT_EQ(all<SummaryRecord>().size(), 1);
  EXPECT_EQ(messages_of("nonfinite"), "") << "the mean over an empty batch is no fault";
}

TEST_F(Job, ContextRanksSplitTheTokensOfTheSameSamples) {
  Network network(2);
  network.run([&](Group& member) {
    Layout layout({{"context", 2}});
    layout.connection.open = [&](double /*timeout*/) { return network.group(member.rank()); };
    attach(*model, settings, layout).step({.tokens = 3 * 8, .samples = 3});
  });
  EXPECT_EQ(all<StepRecord>().at(0).tokens, 3 * 16);
  EXPECT_EQ(all<StepRecord>().at(0).samples, 3);
}

TEST_F(Job, AttachingWhileOtherThreadsRunOperators) {
  std::atomic<std::int64_t> products = 0;
  const std::jthread other([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++products) multiply(2, 3, 4);
  });
  for (int round = 0; round < 5; ++round) {
    Hooks hooks = attach_on("GPU", 1);
    const std::int64_t before = products;
    while (products < before + 100) std::this_thread::yield();
    hooks.step();
    hooks.finish();
    const WideCount flops = all<StepRecord>().back().flops.forward;
    EXPECT_GE(flops, 99 * 48);
    EXPECT_EQ(static_cast<std::int64_t>(flops) % 48, 0);
  }
}

TEST_F(Job, BadInputToAStepIsLeftOutWithAWarning) {
  Hooks hooks = attach_on("GPU", 1);
  hooks.step({.tokens = -5, .loss = torch::ones({3})});
  hooks.step({.loss = torch::full({1}, 2.5, at::kBFloat16)});
  hooks.finish();
  EXPECT_EQ(all<StepRecord>().at(0).tokens, std::nullopt);
  EXPECT_EQ(all<StepRecord>().at(0).loss, std::nullopt);
  EXPECT_EQ(all<StepRecord>().at(1).loss, 2.5);
  EXPECT_THAT(messages_of("warning"), AllOf(HasSubstr("negative"), HasSubstr("one element")));
}

TEST_F(Job, AMismatchInAStepIsOneEventAndBatchesMayVary) {
  Hooks hooks = attach_on("GPU", 1);
  hooks.verify_shapes({{"width", 4}}, [](ShapeCheck& /*check*/) {});
  for (const int batch : {2, 3, 4, 5}) {
    hooks.expect("x", torch::ones({batch, 4}), "batch width");
    hooks.expect("y", torch::ones({batch, batch < 4 ? 4 : 5}), "batch width");
    hooks.step();
  }
  hooks.finish();
  auto events = all<EventRecord>();
  std::erase_if(events, [](const EventRecord& event) { return event.kind != "shape"; });
  ASSERT_EQ(events.size(), 1);
  EXPECT_EQ(events[0].step, 3);
  EXPECT_THAT(events[0].message, AllOf(HasSubstr("y"), HasSubstr("[4, 5]")));
}

TEST_F(Job, ReplacedWeightsAreAnEventUnlessRebound) {
  for (const bool rebind : {true, false}) {
    Hooks hooks = attach_on("GPU", 1);
    model->to(rebind ? at::kDouble : at::kFloat);
    if (rebind) hooks.rebind(*model);
    for (int step = 0; step < 2; ++step) hooks.step();
    hooks.finish();
    EXPECT_EQ(messages_of("rebind").find("hooks.rebind") == std::string::npos, rebind);
  }
  EXPECT_EQ(all<ParametersRecord>().at(1).most.bytes, 20 * 8);
}

TEST_F(Job, ASwappedModuleIsAnEventThoughAnOptimizerKeepsItsWeights) {
  torch::nn::Module net;
  net.register_module("head", torch::nn::Linear(4, 2));
  const torch::optim::SGD optimizer(net.parameters(), 0.1);
  Hooks hooks = attach(net, settings);
  for (int step = 0; step < 2; ++step) hooks.step();
  net.replace_module("head", torch::nn::Linear(4, 3));
  hooks.step();
  hooks.finish();
  ASSERT_THAT(messages_of("rebind"), HasSubstr("head.weight"));
  const auto events = all<EventRecord>();
  EXPECT_EQ(std::ranges::find(events, "rebind", &EventRecord::kind)->step, 3);
}

TEST_F(Job, RebindKeepsTheExpertsWhileTheModelHasThem) {
  const torch::nn::ModuleList experts(torch::nn::Linear(4, 4), torch::nn::Linear(4, 4));
  Hooks hooks = attach(Model({{"experts", *experts}}).experts("experts.*", 1, 2), settings);
  hooks.rebind({{"experts", *experts}});
  EXPECT_EQ(hooks.parameters().active, 20);
  hooks.rebind({{"dense", *experts}});
  EXPECT_EQ(hooks.parameters().active, 40);
}

TEST_F(Job, SeveralModelsAndTwoAttachesAtOnce) {
  const torch::nn::Linear critic(4, 2);
  Hooks both = attach({{"actor", *model}, {"critic", *critic}, {"alpha", torch::ones({1})}}, settings);
  Recording other;
  Hooks one = attach(*model, other.options());
  EXPECT_EQ(both.parameters().total, 20 + 10 + 1);
  EXPECT_EQ(one.parameters().total, 20);
  model->forward(torch::ones({3, 4}));
  for (Hooks* hooks : {&both, &one}) {
    hooks->step();
    hooks->finish();
  }
  EXPECT_EQ(all<StepRecord>().at(0).flops.forward, 2 * 3 * 4 * 4);
  EXPECT_EQ(other.all<StepRecord>().at(0).flops.forward, 2 * 3 * 4 * 4);
  const auto modules = all<SummaryRecord>().at(0).modules;
  EXPECT_EQ(std::ranges::find(modules, "actor", &ModuleRecord::name)->forward, 2 * 3 * 4 * 4);
  EXPECT_EQ(all<RunRecord>().at(0).peak.source, "measured");
}

TEST_F(Job, TokensByExpertShowACollapsedRouter) {
  torch::nn::ModuleList experts(torch::nn::Linear(4, 4), torch::nn::Linear(4, 4));
  Hooks hooks = attach(Model({{"experts", *experts}}).experts("experts.*", 1, 2), settings);
  experts->at<torch::nn::LinearImpl>(1).forward(torch::ones({7, 4})).sum().backward();
  hooks.step();
  hooks.finish();
  std::map<std::string, std::int64_t> tokens;
  const SummaryRecord summary = all<SummaryRecord>().at(0);
  for (const ExpertRecord& expert : summary.experts) tokens[expert.name] = expert.tokens;
  EXPECT_EQ(tokens, (decltype(tokens){{"experts.0", 0}, {"experts.1", 7}}));
  EXPECT_EQ(hooks.parameters(), (ParameterCounts{40, 40, 20, 20}));
}

TEST_F(Job, HoweverFastStepsComeARankHoldsUnderAThousand) {
  Network network(2);
  network.run([&](Group& member) {
    const int rank = member.rank();
    Layout layout;
    layout.connection.open = [&](double /*timeout*/) { return network.group(rank); };
    Hooks hooks = attach(*model, settings, layout);
    for (int thousand = 0; thousand < 4; ++thousand) {
      const std::int64_t calls = network.traffic(rank).calls;
      for (int step = 0; step < 1000; ++step) hooks.step();
      EXPECT_GT(network.traffic(rank).calls, calls) << "rank " << rank;
    }
  });
  EXPECT_EQ(all<StepRecord>().size(), 4000);
}

TEST_F(Job, L2OnlyStepsThatAreLoggedSendAnything) {
  Network network(2);
  settings.every = 10;
  network.run([&](Group& member) {
    const int rank = member.rank();
    Layout layout;
    layout.connection.open = [&](double /*timeout*/) { return network.group(rank); };
    Hooks hooks = attach(*model, settings, layout);
    const Network::Traffic before = network.traffic(rank);
    for (int step = 1; step <= 30; ++step) {
      const std::int64_t calls = network.traffic(rank).calls;
      std::this_thread::sleep_for(std::chrono::milliseconds(12));  // so that the limit on time is not what holds
      hooks.step();
      EXPECT_TRUE(rank == 0 || step % 10 == 0 || network.traffic(rank).calls == calls) << "step " << step;
    }
    EXPECT_EQ(network.traffic(rank).messages - before.messages, rank == 0 ? 0 : 3);
    EXPECT_EQ(network.traffic(rank).sums, before.sums);
  });
  EXPECT_EQ(all<StepRecord>().size(), 3);
}

}  // namespace
}  // namespace apex_hooks::testing
