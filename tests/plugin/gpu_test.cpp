// The step clock and the peak on a real GPU.
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <apex_hooks/devices.h>

#include "common/clock.h"
#include "hooks/census.h"
#include "tests/distributed/thread_group.h"
#include "tests/plugin/fixtures.h"

namespace apex_hooks::testing {
namespace {

const auto kOnGpu = at::TensorOptions(at::kCUDA).dtype(at::kBFloat16);

TEST(Gpu, MfuEqualsTheOneWorkedOutFromEventsByHand) {
  constexpr int kSteps = 40;
  constexpr int kMatmuls = 5;
  constexpr double kSide = 8192;
  const at::Tensor weight = torch::randn({8192, 8192}, kOnGpu);
  const at::Tensor x = torch::randn({8192, 8192}, kOnGpu);
  const at::Tensor loss = torch::zeros({}, kOnGpu.dtype(at::kFloat));
  Recording log;
  Hooks hooks = attach({{"weight", weight}}, log.options());
  const c10::Stream stream = c10::impl::VirtualGuardImpl(at::kCUDA).getStream(weight.device());
  c10::Event start(at::kCUDA, c10::EventFlag::BACKEND_DEFAULT);
  c10::Event end(at::kCUDA, c10::EventFlag::BACKEND_DEFAULT);
  {
    const Span pause = hooks.pause("warm-up");
    at::mm(x, weight);
    loss.add_(0);
  }

  start.record(stream);
  const double host_start = now();
  for (int step = 0; step < kSteps; ++step) {
    for (int i = 0; i < kMatmuls; ++i) at::mm(x, weight);
    hooks.step({.loss = loss.add_(1)});
  }
  end.record(stream);
  const double host_seconds = now() - host_start;
  end.synchronize();
  hooks.finish();

  const double seconds = start.elapsedTime(end) / 1e3;
  const std::string device = log.all<RunRecord>().at(0).device;
  const double by_hand =
      kSteps * kMatmuls * 2 * kSide * kSide * kSide / seconds / *find_device(device).value().peaks[Arithmetic::bf16];
  const SummaryRecord summary = log.all<SummaryRecord>().at(0);
  std::cout << device << ": MFU " << *summary.mfu << ", by hand " << by_hand << '\n';
  EXPECT_NEAR(*summary.mfu / by_hand, 1, 0.02);
  EXPECT_LT(host_seconds, seconds / 2) << "the host must run ahead of the device";
  EXPECT_GE(summary.device_memory.value().bytes, 3 * weight.nbytes());
  const auto steps = log.all<StepRecord>();
  ASSERT_EQ(steps.size(), kSteps);
  EXPECT_NEAR(summary.seconds, seconds, 0.1 * seconds / kSteps) << "the first step took " << steps[0].seconds;
  for (const StepRecord& step : steps) EXPECT_EQ(step.loss, step.step);  // its value then, though it changed in place
}

TEST(Gpu, RanksThatShareItCountItOnceAndDriftIsSeen) {
  Recording log;
  Options options = log.options();
  options.skip = {"gpus"};
  Network network(3);
  network.run([&](Group& member) {
    Layout layout;
    layout.connection.open = [&](double /*timeout*/) { return network.group(member.rank()); };
    const at::Tensor weight = torch::ones({1000, 1000}, kOnGpu);
    Hooks hooks = attach({{"weight", weight}}, options, layout);
    if (member.rank() == 1) weight[999][999] += 1;
    for (int step = 0; step < 64; ++step) hooks.step();
  });
  EXPECT_DOUBLE_EQ(log.all<RunRecord>().at(0).peak.devices, 1);
  EXPECT_EQ(log.all<ParametersRecord>().at(0).rotation_steps, 64);  // 2 MB in slices of 256 KiB, one every 8 steps
  const auto events = log.all<EventRecord>();
  const auto drift = std::ranges::find(events, "divergence", &EventRecord::kind);
  ASSERT_NE(drift, events.end());
  EXPECT_EQ(drift->rank, 1);
}

TEST(Gpu, RebindFollowsAModelToIt) {
  torch::nn::Linear model(64, 64);
  Recording log;
  Hooks hooks = attach(*model, log.options());
  model->to(at::kCUDA, at::kBFloat16);
  hooks.rebind(*model);
  model->forward(torch::ones({8, 64}, kOnGpu));
  hooks.step();
  hooks.finish();
  const StepRecord step = log.all<StepRecord>().at(0);
  const double peak =
      *find_device(device_of(distinct_parameters(*model))->identity().name).value().peaks[Arithmetic::bf16];
  EXPECT_NEAR(*step.mfu * step.seconds * peak, 2 * 8 * 64 * 64, 1);
}

}  // namespace
}  // namespace apex_hooks::testing
