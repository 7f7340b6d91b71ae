// The kernels that only a GPU has. Without one these tests fail.
#include "tests/hooks/tap/support.h"

namespace apex_hooks::tap_test {
namespace {

const auto kBf16 = torch::device(torch::kCUDA).dtype(torch::kBFloat16);

class Gpu : public testing::Test {
 protected:
  void SetUp() override { ASSERT_TRUE(torch::cuda::is_available()) << "these tests need a CUDA device"; }
};

// Not sum(), whose gradient has strides of 0, which some kernels refuse.
void run_backward(const Tensor& output) { output.backward(torch::ones_like(output)); }

struct Backend {
  const char* name;
  const char* node;  // a part of the name of an autograd node that only this back end makes
};
void PrintTo(const Backend& backend, std::ostream* out) { *out << backend.name; }

// Batch 2, 4 query heads, 128 tokens.
class GpuAttention : public Gpu, public testing::WithParamInterface<Backend> {
 protected:
  static constexpr std::int64_t kSquare = 128L * 128;
  static constexpr std::int64_t kCausal = 128L * 129 / 2;

  static bool is(std::string_view name) { return GetParam().name == name; }
  static Tensor heads(std::int64_t count = 4, std::int64_t size = 64) { return trained({2, count, 128, size}, kBf16); }

  static Flops expected(std::int64_t pairs, std::int64_t size = 64) {
    const std::int64_t per_pair = 2L * 2 * 4 * (size + size);
    return {.forward = per_pair * pairs, .backward = 2 * per_pair * pairs, .masked = 3 * per_pair * (kSquare - pairs)};
  }

  static Flops step(const Tensor& query, const Tensor& key, const Tensor& value, bool causal,
                    const std::optional<Tensor>& mask = {}) {
    return flops_of([&] {
      const Tensor output =
          torch::scaled_dot_product_attention(query, key, value, mask, 0, causal, {}, query.size(1) != key.size(1));
      std::string nodes;
      for (auto node = output.grad_fn(); node && node->num_outputs() > 0; node = node->next_edge(0).function)
        nodes += node->name();
      EXPECT_NE(nodes.find(GetParam().node), std::string::npos) << nodes;
      run_backward(output);
    });
  }

 private:
  Switched flash_{&at::Context::setSDPUseFlash, is("flash")};
  Switched efficient_{&at::Context::setSDPUseMemEfficient, is("efficient")};
  Switched cudnn_{&at::Context::setSDPUseCuDNN, is("cudnn")};
  Switched math_{&at::Context::setSDPUseMath, is("math")};
};
INSTANTIATE_TEST_SUITE_P(Backends, GpuAttention,
                         testing::Values(Backend{"flash", "Flash"}, Backend{"efficient", "Efficient"},
                                         Backend{"cudnn", "Cudnn"}, Backend{"math", "Bmm"}));

TEST_P(GpuAttention, FullAndCausal) {
  EXPECT_EQ(step(heads(), heads(), heads(), false), expected(kSquare));
  EXPECT_EQ(step(heads(), heads(), heads(), true), expected(kCausal));
}

TEST_P(GpuAttention, GroupedQueries) {
  const std::int64_t kv_heads = is("efficient") ? 4 : 2;  // it has no grouped form
  EXPECT_EQ(step(heads(), heads(kv_heads), heads(kv_heads), true), expected(kCausal));
}

TEST_P(GpuAttention, FrozenKeysAndValues) {
  const Flops flops = step(heads(), heads().detach(), heads().detach(), true);
  EXPECT_EQ(flops.backward, expected(kCausal).forward);  // dP and dQ
}

TEST_P(GpuAttention, PaddedHeadsCountAsTheyWereGiven) {
  const std::int64_t size = is("flash") || is("math") ? 20 : 24;  // the others take multiples of 8 only
  EXPECT_EQ(step(heads(4, size), heads(4, size), heads(4, size), true), expected(kCausal, size));
}

TEST_P(GpuAttention, ADeclaredWindow) {
  std::optional<Tensor> tensor;
  if (!is("flash")) tensor = torch::ones({128, 128}, kBf16.dtype(torch::kBool)).tril().triu(-15);
  const AttentionMask mask({.causal = true, .window = 16});
  EXPECT_EQ(step(heads(), heads(), heads(), false, tensor), expected(15 * 16 / 2 + 113 * 16));
}

TEST_F(Gpu, TheFlashKernelsOwnWindow) {
  const auto tokens = [] { return trained({2, 128, 4, 64}, kBf16); };
  const Flops flops = flops_of([&] {
    run_backward(std::get<0>(
        torch::_flash_attention_forward(tokens(), tokens(), tokens(), {}, {}, 128, 128, 0, true, false, {}, 15, 0)));
  });
  EXPECT_EQ(flops.model(), 3L * 2 * 2 * 4 * 128 * (15 * 16 / 2 + 113 * 16));
}

// Backward runs on another thread here, where no scope is open.
TEST_F(Gpu, CheckpointsMasksAndDuplicatesUnderAutocast) {
  const Tensor split = trained({64, 64}, torch::kCUDA), shared = torch::randn({64, 64}, torch::kCUDA);
  Meter meter;
  meter.bind({{"split", &split}, {"shared", &shared}}, [](const std::string& name) { return name == "shared"; }, true);
  const auto block = [&](const Tensor& input) {
    const Switched autocast = bf16_autocast(at::kCUDA);
    const Tensor hidden = torch::linear(torch::linear(input, shared), split);
    return attend_by_hand(hidden, hidden, hidden);
  };
  const Tensor output = [&] {
    const AttentionMask mask({.causal = true});
    return Checkpoint::apply(trained({2, 16, 64}, torch::kCUDA), block);
  }();
  run_backward(output);
  const std::int64_t layer = 2L * 32 * 64 * 64, per_pair = 2L * 2 * 128, forward = layer + per_pair * 136;
  EXPECT_EQ(meter.take()[Arithmetic::bf16], (Flops{.forward = forward,
                                                   .backward = 2 * forward,
                                                   .recompute = forward,
                                                   .duplicate = 3 * layer,
                                                   .masked = 3 * per_pair * 120}));
}

TEST_F(Gpu, O1O2Convolutions) {
  const auto gpu = [](at::IntArrayRef sizes) { return trained(sizes, torch::kCUDA); };
  const auto convolve = [&](at::IntArrayRef input, at::IntArrayRef weight, std::int64_t stride, bool transposed,
                            std::int64_t groups) {
    const std::int64_t padding = transposed ? 0 : 1;
    return step_of([&] {
      return torch::convolution(gpu(input), gpu(weight), {}, {stride, stride}, {padding, padding}, {1, 1}, transposed,
                                {0, 0}, groups);
    });
  };
  for (const bool cudnn : {true, false}) {
    const Switched backend(&at::Context::setUserEnabledCuDNN, cudnn);
    EXPECT_EQ(convolve({2, 8, 10, 10}, {16, 2, 3, 3}, 1, false, 4), (Flops{.forward = 115200, .backward = 230400}));
    EXPECT_EQ(convolve({2, 8, 10, 10}, {8, 1, 3, 3}, 1, false, 8), (Flops{.forward = 28800, .backward = 57600}));
    EXPECT_EQ(convolve({1, 4, 5, 5}, {4, 6, 2, 2}, 2, true, 1), (Flops{.forward = 4800, .backward = 9600}));
  }
}

// The CPU runs them as plain matmuls.
template <class Rnn>
void expect_as_on_cpu(Rnn rnn) {
  const Switched unfused(&at::Context::setUserEnabledMkldnn, false);
  const auto steps = [&](at::Device device) {
    rnn->zero_grad();
    rnn->to(device);
    const auto packed = [&] {
      const auto sequences =
          torch::nn::utils::rnn::pack_padded_sequence(torch::randn({5, 3, 10}, device), torch::tensor({5, 3, 2}));
      return std::get<0>(rnn->forward_with_packed_input(sequences)).data();
    };
    return std::vector{step_of([&] { return std::get<0>(rnn(trained({5, 3, 10}, device))); }),
                       step_of([&] { return std::get<0>(rnn(torch::randn({5, 3, 10}, device))); }), step_of(packed)};
  };
  const auto on_cpu = steps(torch::kCPU);
  EXPECT_EQ(steps(torch::kCUDA), on_cpu) << *rnn;
}

TEST_F(Gpu, Z2CudnnRnnsCountAsOnTheCpu) {
  using namespace torch::nn;
  expect_as_on_cpu(LSTM(10, 20));
  expect_as_on_cpu(LSTM(LSTMOptions(10, 20).num_layers(2).bidirectional(true).proj_size(6)));
  expect_as_on_cpu(GRU(GRUOptions(10, 20).num_layers(2).bias(false)));
  expect_as_on_cpu(RNN(RNNOptions(10, 20).bidirectional(true)));
  LSTM half_frozen(LSTMOptions(10, 20).num_layers(2));
  for (auto& weight : half_frozen->named_parameters()) weight->set_requires_grad(weight.key().ends_with("l1"));
  expect_as_on_cpu(half_frozen);
}

TEST_F(Gpu, K3Arithmetic) {
  const Tensor a = torch::randn({32, 64}, torch::kCUDA), b = torch::randn({16, 64}, torch::kCUDA).t();
  const std::int64_t flops = 2L * 32 * 64 * 16;
  const auto multiply = [&] { a.mm(b); };
  EXPECT_EQ(arithmetics_of(multiply), (Calls{{"fp32", flops}}));
  EXPECT_EQ(arithmetics_of([&] { torch::conv1d(a.unsqueeze(2), b.t().unsqueeze(2)); }), (Calls{{"tf32", flops}}));
  EXPECT_EQ(arithmetics_of([&] { torch::_int_mm(a.to(torch::kChar), b.to(torch::kChar)); }), (Calls{{"int8", flops}}));
  const Tensor one = torch::ones({}, torch::kCUDA);
  const auto fp8 = torch::kFloat8_e4m3fn;
  EXPECT_EQ(arithmetics_of([&] { torch::_scaled_mm(a.to(fp8), b.to(fp8), one, one, {}, {}, torch::kBFloat16); }),
            (Calls{{"fp8", flops}}));
  EXPECT_EQ(arithmetics_of([&] { torch::mm(a.to(torch::kHalf), b.to(torch::kHalf), torch::kFloat); }),
            (Calls{{"fp16", flops}}));

  const Switched tf32(&at::Context::setAllowTF32CuBLAS, true, false);
  EXPECT_EQ(arithmetics_of(multiply), (Calls{{"tf32", flops}}));
  const Switched autocast = bf16_autocast(at::kCUDA);
  EXPECT_EQ(arithmetics_of(multiply), (Calls{{"bf16", flops}}));
}

TEST_F(Gpu, Z4GroupedMatmul) {
  const Tensor offsets = torch::tensor({8, 8, 24}, kBf16.dtype(torch::kInt));
  EXPECT_EQ(flops_of([&] {
              run_backward(torch::_grouped_mm(trained({24, 16}, kBf16), trained({3, 16, 32}, kBf16), offsets));
            }),
            (Flops{.forward = 24576, .backward = 49152}));
}

}  // namespace
}  // namespace apex_hooks::tap_test
