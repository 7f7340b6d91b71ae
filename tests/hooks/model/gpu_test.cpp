#include <ATen/DeviceAccelerator.h>

#include "hooks/model_checks.h"
#include "tests/hooks/model/support.h"

namespace apex_hooks {
namespace {

namespace nn = torch::nn;
using testing::IsEmpty;

/// How far `work` takes the device's allocated memory above where it was.
std::int64_t extra_device_bytes(const std::function<void()>& work) {
  const auto allocated = [] { return at::accelerator::getDeviceStats(0).allocated_bytes.front(); };
  at::accelerator::resetPeakStats(0);
  const std::int64_t before = allocated().current;
  work();
  return allocated().peak - before;
}

class OnGpu : public testing::Test {
  void SetUp() override { ASSERT_TRUE(torch::cuda::is_available()) << "these tests need a CUDA device"; }
};

TEST_F(OnGpu, C3RandomNumbersAndBuffers) {
  nn::Sequential model(nn::Linear(5, 5), nn::BatchNorm1d(5), nn::Dropout(0.5));
  model->to(at::kCUDA);
  const Probe probe = [&](ShapeCheck& check) {
    const at::Tensor y = model->forward(torch::randn({4, 5}, at::kCUDA));
    check.expect("y", y, "4 5", {.device = at::kCUDA});
    y.sum().backward();
  };
  const auto draw = [&](bool checked) {
    torch::manual_seed(7);
    torch::randn(3, at::kCUDA);
    if (checked) verify_shapes(model, {}, probe);
    return torch::randn(8, at::kCUDA);
  };
  EXPECT_TRUE(draw(true).equal(draw(false)));
  EXPECT_TRUE(model->named_buffers()["1.running_var"].cpu().equal(torch::ones(5)));
  EXPECT_FALSE(model->parameters().front().grad().defined());
}

TEST_F(OnGpu, FingerprintsEqualTheHostsInBoundedMemory) {
  for (const auto dtype : {at::kFloat, at::kBFloat16}) {
    const at::Tensor host = torch::randn({4099, 8191}).to(dtype);
    const at::Tensor device = host.to(at::kCUDA);
    EXPECT_LE(extra_device_bytes([&] {
                EXPECT_EQ(holding_of(device).fingerprint, holding_of(host).fingerprint);
                EXPECT_EQ(holding_of(device.t()).fingerprint, holding_of(host.t().contiguous()).fingerprint);
              }),
              8 << 20);
  }
  EXPECT_TRUE(holding_of(torch::ones({3'000'000}, at::kCUDA)).constant);
}

TEST_F(OnGpu, NonfiniteWeightsAreFoundInBoundedMemory) {
  const at::Tensor weight = torch::zeros({50'000'000}, at::device(at::kCUDA).dtype(at::kBFloat16));
  const std::vector<Parameter> parameters = distinct_parameters({{"w", weight}});
  EXPECT_THAT(find_nonfinite_weights(parameters), IsEmpty());
  weight[-1].fill_(NAN);
  EXPECT_LE(extra_device_bytes([&] { EXPECT_THAT(find_nonfinite_weights(parameters), is_one(Status::fail, "1 NaN")); }),
            16 << 20);
}

TEST_F(OnGpu, StrayDevices) {
  const auto with = [](const std::string& name, const at::Tensor& tensor) {
    return find_stray_devices(distinct_parameters({{"fc.weight", trainable({2, 2}, at::kCUDA)}, {name, tensor}}));
  };
  EXPECT_THAT(with("fc.bias", trainable({2}, at::kCUDA)), IsEmpty());
  EXPECT_THAT(with("temperature", trainable({})), IsEmpty());
  EXPECT_THAT(with("fc.bias", trainable({2})), is_one(Status::fail, "fc.bias on cpu but fc.weight on cuda:0"));
  EXPECT_THAT(with("table", trainable({2, 2})), is_one(Status::warn, "table", "on cuda"));
}

}  // namespace
}  // namespace apex_hooks
