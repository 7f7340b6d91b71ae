#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDAGuard.h>

#include "tests/hooks/tap/support.h"

namespace apex_hooks::tap_test {
namespace {

TEST(CudaGraph, CountsAtEachReplayAndNotAtCapture) {
  ASSERT_TRUE(torch::cuda::is_available()) << "this test needs a CUDA device";
  const c10::cuda::CUDAStreamGuard side_stream(c10::cuda::getStreamFromPool());
  const Tensor input = torch::ones({32, 64}, torch::kCUDA);
  const Tensor weight = trained({16, 64}, torch::kCUDA);
  const auto train = [&] { torch::linear(input, weight).sum().backward(); };
  train();  // cuBLAS cannot start up inside a capture
  torch::cuda::synchronize();

  Meter meter;
  meter.bind({{"layer.weight", &weight}}, {}, false);
  at::cuda::CUDAGraph graph;
  const GraphFlops flops([&] {
    graph.capture_begin();
    train();
    graph.capture_end();
  });
  EXPECT_EQ(total(meter.take()), Flops{});

  for (int replay = 0; replay < 3; ++replay) {
    graph.replay();
    flops.replayed();
  }
  meter.close_step();
  const std::int64_t product = 2L * 32 * 64 * 16;
  EXPECT_EQ(total(meter.take()), (Flops{.forward = 3 * product, .backward = 3 * product}));
  EXPECT_EQ(meter.by_weight().at(0).name, "layer.weight");
  EXPECT_EQ(weight.grad().mean().item<float>(), 32 * (1 + 3));
}

}  // namespace
}  // namespace apex_hooks::tap_test
