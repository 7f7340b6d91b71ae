// Fingerprints beside OpenSSL's SHA-1 on the same bytes, and how the census and a shape check scale.
//
//   build/benchmarks/fingerprint --benchmark_enable_random_interleaving --benchmark_repetitions=5
#include <array>
#include <vector>

#include <ATen/ops/rand.h>
#include <benchmark/benchmark.h>
#include <fmt/format.h>
#include <openssl/sha.h>
#include <torch/nn/module.h>

#include "hooks/census.h"
#include "hooks/cpu_peak.h"
#include "hooks/model_checks.h"
#include "hooks/probe.h"

namespace apex_hooks {
namespace {

template <class Hash>
void hash_a_weight(benchmark::State& state, Hash hash) {
  const std::vector<Parameter> weight = {{"weight", {}, at::rand({state.range() / 4})}};
  for ([[maybe_unused]] const auto iteration : state) benchmark::DoNotOptimize(hash(weight));
  state.SetBytesProcessed(state.iterations() * state.range());
}

void fingerprint(benchmark::State& state) { hash_a_weight(state, holdings_of); }

void sha1(benchmark::State& state) {
  hash_a_weight(state, [](const std::vector<Parameter>& weight) {
    const at::Tensor& tensor = weight.front().tensor;
    std::array<unsigned char, SHA_DIGEST_LENGTH> digest{};
    SHA1(static_cast<const unsigned char*>(tensor.const_data_ptr()), tensor.nbytes(), digest.data());
    return digest;
  });
}

void census_and_checks(benchmark::State& state) {
  torch::nn::Module model;
  for (int i = 0; i < state.range(); ++i) {
    const auto layer = model.register_module(fmt::to_string(i), std::make_shared<torch::nn::Module>());
    layer->register_parameter("weight", at::rand({4, 4}));
  }
  for ([[maybe_unused]] const auto iteration : state) {
    const std::vector<Parameter> parameters = distinct_parameters(model);
    benchmark::DoNotOptimize(holdings_of(parameters));
    for (const auto find : {find_nonfinite_weights, find_stray_devices, find_stray_dtypes}) find(parameters);
    verify_shapes(model, {}, [](ShapeCheck& /*check*/) {});
  }
  state.SetItemsProcessed(state.iterations() * state.range());
}

void passing_shape_check(benchmark::State& state) {
  const at::Tensor queries = at::rand({2, 4, 16, 8});
  Dims dims = {{"tensor", 2}};
  for ([[maybe_unused]] const auto iteration : state) {
    benchmark::DoNotOptimize(find_mismatch("q", queries, "batch heads/tensor seq width", {}, dims));
  }
}

void core_peak(benchmark::State& state) {
  for ([[maybe_unused]] const auto iteration : state) {
    state.counters["fp32"] = measure_core_peaks()[Arithmetic::fp32].value();
  }
}

BENCHMARK(fingerprint)->Arg(32 << 10)->Arg(512 << 20);
BENCHMARK(sha1)->Arg(32 << 10)->Arg(512 << 20);
BENCHMARK(census_and_checks)->Arg(10'000)->Arg(100'000)->Unit(benchmark::kMillisecond);
BENCHMARK(passing_shape_check);
BENCHMARK(core_peak)->Iterations(1)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace apex_hooks
