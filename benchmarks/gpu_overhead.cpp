// What watching a training step costs on an accelerator.
//
//   gpu_overhead DEVICE WORKLOAD SECONDS [WORKLOAD SECONDS]...
//
// There, two processes differ by more than the hooks cost. So one process takes rounds of three single steps in random
// order: one watched, one not, and a control that is not watched either. Each step is timed on the host until the
// device has finished it, so nothing that the hooks do can hide behind the next one.
//
// Left out, as they are the same in all three: the installed tap's test of whether anyone listens, and the sinks'
// threads. There is one rank, so no weights are compared and nothing is sent.
#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <vector>

#include <fmt/format.h>

#include <apex_hooks/apex_hooks.h>

#include "benchmarks/workloads.h"
#include "common/clock.h"
#include "hooks/tap/audience.h"

namespace apex_hooks::benchmarks {
namespace {

enum Arm : std::uint8_t { kUnwatched, kControl, kWatched };

struct Median {
  double value;
  double low;  // of its 95% confidence interval, which assumes nothing of the distribution
  double high;
};

Median median_of(std::vector<double> values) {
  std::ranges::sort(values);
  const auto count = static_cast<double>(values.size());
  const auto at = [&](double place) { return values[static_cast<std::size_t>(std::clamp(place, 0.0, count - 1))]; };
  const double reach = 1.96 * std::sqrt(count) / 2;
  return {at(count / 2), at(count / 2 - reach - 1), at(count / 2 + reach + 1)};
}

void print_change(std::string_view name, const std::vector<double>& seconds, const std::vector<double>& unwatched) {
  std::vector<double> percent(seconds.size());
  std::ranges::transform(seconds, unwatched, percent.begin(),
                         [](double it, double base) { return 100 * (it / base - 1); });
  const auto [value, low, high] = median_of(percent);
  fmt::print("  {:<12}{:+.3f}%  ({:+.3f}% to {:+.3f}%)\n", name, value, low, high);
}

void measure(const std::string& name, at::Device device, double seconds) {
  const Workload workload = make_workload(name, device);
  Hooks hooks = attach(*workload.model, {.enabled = true, .log = "/dev/null", .skip = {"slowdown"}, .quiet = true});
  double in_step = 0;
  const auto time_step = [&](Arm arm) {
    tap::notice.listening = arm == kWatched;  // attaching anew for each step would disturb it
    const double start = now();
    const at::Tensor loss = workload.step();
    if (arm == kWatched) {
      in_step -= now();
      hooks.step({.tokens = 32, .loss = loss});
      in_step += now();
    }
    loss.item<double>();
    return now() - start;
  };

  constexpr double kWarmUpSeconds = 1;
  time_step(kWatched);  // loads the kernels
  for (const double end = now() + kWarmUpSeconds; now() < end;) time_step(kWatched);
  in_step = 0;

  std::array order = {kUnwatched, kControl, kWatched};
  std::array<std::vector<double>, order.size()> times;
  std::mt19937 random(std::random_device{}());
  for (const double end = now() + seconds; times[kWatched].empty() || now() < end;) {
    std::ranges::shuffle(order, random);
    for (const Arm arm : order) times[arm].push_back(time_step(arm));
  }

  const std::size_t rounds = times[kWatched].size();
  fmt::print("{} on {}: {:.3f} ms a step, median of {} rounds\n", name, device.str(),
             median_of(times[kUnwatched]).value * 1e3, rounds);
  print_change("control", times[kControl], times[kUnwatched]);
  print_change("apex-hooks", times[kWatched], times[kUnwatched]);
  fmt::print("  step() takes a mean of {:.1f} µs on the host\n", in_step / static_cast<double>(rounds) * 1e6);
}

}  // namespace
}  // namespace apex_hooks::benchmarks

// NOLINTNEXTLINE(bugprone-exception-escape)
int main(int argc, char** argv) {
  if (argc < 4 || argc % 2 != 0) {
    fmt::print(stderr, "usage: gpu_overhead DEVICE WORKLOAD SECONDS [WORKLOAD SECONDS]...\n");
    return 2;
  }
  for (int i = 2; i < argc; i += 2) apex_hooks::benchmarks::measure(argv[i], {argv[1]}, std::stod(argv[i + 1]));
}
