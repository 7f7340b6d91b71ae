#include <set>

#include <gtest/gtest.h>

#include <apex_hooks/devices.h>

namespace apex_hooks {
namespace {

TEST(Devices, K1PeaksAreTheDenseOnes) {
  for (const auto& [name, teraflops] : {std::pair{"NVIDIA H100 80GB HBM3", 989},
                                        {"NVIDIA H100 PCIe", 756},
                                        {"NVIDIA H100 NVL", 835},
                                        {"NVIDIA H200", 989},
                                        {"NVIDIA A100-SXM4-80GB", 312}}) {
    EXPECT_NEAR(*find_device(name)->peaks[Arithmetic::bf16] / 1e12, teraflops, teraflops * 0.001) << name;
  }
}

TEST(Devices, K2OnlyWholeNamesMatch) {
  for (const char* name : {"NVIDIA RTX A1000", "Acme X1", "NVIDIA H100", "NVIDIA GeForce RTX 4090 Laptop GPU",
                           "NVIDIA A100-SXM4-40GB MIG 1g.5gb", "NVIDIA ", ""}) {
    EXPECT_FALSE(find_device(name)) << name;
  }
  EXPECT_EQ(find_device("NVIDIA L40")->peaks[Arithmetic::bf16], 181e12);
  EXPECT_EQ(find_device("NVIDIA GB200")->peaks[Arithmetic::bf16], 2500e12);
}

TEST(Devices, K3EachArithmeticHasItsOwnPeak) {
  const Peaks peaks = find_device("NVIDIA A100-SXM4-80GB")->peaks;
  EXPECT_EQ(peaks[Arithmetic::fp32], 19.5e12);
  EXPECT_EQ(peaks[Arithmetic::tf32], 156e12);
  EXPECT_EQ(peaks[Arithmetic::int8], 624e12);
  EXPECT_FALSE(peaks[Arithmetic::fp8]);
  EXPECT_FALSE(peaks[Arithmetic::other]);
}

TEST(Devices, OlderDriversLeaveOutTheVendor) {
  EXPECT_EQ(find_device("A100-SXM4-40GB")->name, "NVIDIA A100-SXM4-40GB");
}

TEST(Devices, NoNameIsListedTwice) {
  std::set<std::string_view> names;
  for (const DeviceSpec& device : known_devices()) EXPECT_TRUE(names.insert(device.name).second) << device.name;
}

}  // namespace
}  // namespace apex_hooks
