// What the tap adds to one operator, and what a meter costs each step.
//
// The operators are as small as they can be. Each is timed in short turns with and without a meter, and `added_ns` is
// the median difference, which stays steady on a busy machine.
#include <algorithm>
#include <ctime>
#include <optional>
#include <vector>

#include <ATen/ATen.h>
#include <benchmark/benchmark.h>

#include <apex_hooks/flops.h>

#include "hooks/meter.h"

namespace {

using Work = std::function<void()>;

struct Case {
  Work work;
  int operators;  // counted in one run of it
};

at::Tensor trained(at::IntArrayRef sizes) { return at::randn(sizes).requires_grad_(); }

const at::Tensor& weight() {
  static const at::Tensor tensor = trained({4, 4});
  return tensor;
}

double median(std::vector<double> values) {
  std::ranges::nth_element(values, values.begin() + std::ssize(values) / 2);
  return values[values.size() / 2];
}

double thread_nanoseconds() {
  timespec now = {};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return 1e9 * static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec);
}

double nanoseconds_each(const Case& timed, bool metered) {
  const int runs = 256 / timed.operators + 1;
  std::optional<apex_hooks::Meter> meter;
  if (metered) meter.emplace().bind({{"layer.weight", &weight()}}, {}, false);
  timed.work();
  const double start = thread_nanoseconds();
  for (int run = 0; run < runs; ++run) timed.work();
  return (thread_nanoseconds() - start) / (runs * timed.operators);
}

void per_operator(benchmark::State& state, Case (*make)()) {
  weight();  // not made in inference mode
  const Case timed = make();
  std::vector<double> off;
  std::vector<double> added;
  for ([[maybe_unused]] auto turn : state) {
    const double before = nanoseconds_each(timed, false);
    const double on = nanoseconds_each(timed, true);
    off.push_back((before + nanoseconds_each(timed, false)) / 2);
    added.push_back(on - off.back());
  }
  state.counters["off_ns"] = median(off);
  state.counters["added_ns"] = median(added);
}

Case inference() {
  return {[input = at::randn({4, 4})] {
            const c10::InferenceMode mode;
            input.mm(weight());
          },
          1};
}

// Layers in a row, forward and backward.
Case training(int operators_each, const std::function<at::Tensor(const at::Tensor&)>& layer, at::IntArrayRef sizes) {
  constexpr int kLayers = 16;
  return {[layer, input = trained(sizes)] {
            at::Tensor hidden = input;
            for (int i = 0; i < kLayers; ++i) hidden = layer(hidden);
            hidden.sum().backward();
          },
          kLayers * operators_each};
}

Case linear() {
  return training(3, [](const at::Tensor& input) { return at::linear(input, weight()); }, {4, 4});
}

Case converted_linear() {
  return training(
      3, [](const at::Tensor& input) { return at::linear(input.to(at::kDouble), weight().to(at::kDouble)); }, {4, 4});
}

Case attention() {
  return training(2, [](const at::Tensor& x) { return at::scaled_dot_product_attention(x, x, x, {}, 0, true); },
                  {1, 1, 4, 4});
}

Case attention_by_hand() {
  return training(6,
                  [](const at::Tensor& x) {
                    const apex_hooks::AttentionMask mask({.causal = true});
                    return x.bmm(x.mT()).softmax(-1).bmm(x);
                  },
                  {1, 4, 2});
}

Case convolution() {
  return training(2, [](const at::Tensor& x) { return at::conv2d(x, weight().view({4, 4, 1, 1})); }, {1, 4, 2, 2});
}

BENCHMARK_CAPTURE(per_operator, inference, inference);
BENCHMARK_CAPTURE(per_operator, linear, linear);
BENCHMARK_CAPTURE(per_operator, converted_linear, converted_linear);
BENCHMARK_CAPTURE(per_operator, attention, attention);
BENCHMARK_CAPTURE(per_operator, attention_by_hand, attention_by_hand);
BENCHMARK_CAPTURE(per_operator, convolution, convolution);

void take_and_close_step(benchmark::State& state) {
  apex_hooks::Meter meter;
  linear().work();
  for ([[maybe_unused]] auto step : state) {
    benchmark::DoNotOptimize(meter.take());
    meter.close_step();
  }
}
BENCHMARK(take_and_close_step);

}  // namespace

BENCHMARK_MAIN();
