#include <algorithm>
#include <array>

#include <apex_hooks/devices.h>

namespace apex_hooks {
namespace {

/// The advertised "GB" of a card are binary: an 80 GB A100 reports 81,920 MiB.
constexpr DeviceSpec device(std::string_view name, double gibibytes, Peaks::Array teraflops) {
  DeviceSpec spec{name, {teraflops}, gibibytes * 0x1p30};
  for (auto& peak : spec.peaks) {
    if (peak) *peak *= 1e12;
  }
  return spec;
}

constexpr auto kNone = std::nullopt;  // unsupported, or not established

// Dense TFLOP/s with fp32 accumulation, in the order fp64, fp32, tf32, fp16, bf16, fp8, int8. The fp64 rate is the
// matrix units' where there are any. The sources named are projects that cite or copy the vendors' sheets.
constexpr std::array kDevices = {
    // Volta and Turing: Lightning, Composer
    device("Tesla V100-SXM2-16GB", 16, {7.8, 15.7, kNone, 125}),
    device("Tesla V100-SXM2-32GB", 32, {7.8, 15.7, kNone, 125}),
    device("Tesla V100-PCIE-16GB", 16, {7, 14, kNone, 112}),
    device("Tesla V100-PCIE-32GB", 32, {7, 14, kNone, 112}),
    device("Tesla V100S-PCIE-32GB", 32, {8.2, 16.4, kNone, 130}),
    device("Tesla T4", 16, {kNone, 8.1, kNone, 65, kNone, kNone, 130}),
    // A100: Composer, Lightning, torchtitan
    device("NVIDIA A100-SXM4-40GB", 40, {19.5, 19.5, 156, 312, 312, kNone, 624}),
    device("NVIDIA A100-SXM4-80GB", 80, {19.5, 19.5, 156, 312, 312, kNone, 624}),
    device("NVIDIA A100-PCIE-40GB", 40, {19.5, 19.5, 156, 312, 312, kNone, 624}),
    device("NVIDIA A100 80GB PCIe", 80, {19.5, 19.5, 156, 312, 312, kNone, 624}),
    // A800: verl, nanochat, gpumap
    device("NVIDIA A800-SXM4-80GB", 80, {19.5, 19.5, 156, 312, 312, kNone, 624}),
    device("NVIDIA A800 80GB PCIe", 80, {19.5, 19.5, 156, 312, 312, kNone, 624}),
    device("NVIDIA A800 40GB Active", 40, {19.5, 19.5, 156, 312, 312, kNone, 624}),
    // Other Ampere cards: gpumap, Composer, nanochat; the A10G from a single copy of its data sheet
    device("NVIDIA A10", 24, {kNone, 31.2, 62.5, 125, 125, kNone, 250}),
    device("NVIDIA A10G", 24, {kNone, 35, 35, 70, 70}),
    device("NVIDIA A30", 24, {10.3, 10.3, 82.6, 165, 165, kNone, 330}),
    device("NVIDIA A40", 48, {0.585, 37.4, 74.8, 149.7, 149.7, kNone, 299.3}),
    // Ada: Lightning, gpumap, ml-engineering, torchtitan
    device("NVIDIA L4", 24, {0.47, 30.3, 60, 121, 121, 242, 242}),
    device("NVIDIA L40", 48, {1.4, 90.5, 90.5, 181, 181, 362, 362}),
    device("NVIDIA L40S", 48, {1.4, 91.6, 183, 362, 362, 733, 733}),
    // H100: Composer, torchtitan, ml-engineering; the NVL from copies of its data sheet, sparse rates halved
    device("NVIDIA H100 80GB HBM3", 80, {67, 67, 494.7, 989.4, 989.4, 1978.9, 1978.9}),
    device("NVIDIA H100 PCIe", 80, {51.2, 51.2, 378, 756, 756, 1513, 1513}),
    device("NVIDIA H100 NVL", 94, {60, 60, 417.5, 835.5, 835.5, 1670.5, 1670.5}),
    // H800 and H20: verl, nanochat, LLM-Prof; the H800 PCIe and the H20-3e have one source each
    device("NVIDIA H800", 80, {kNone, 67, 494.7, 989.4, 989.4, 1978.9, 1978.9}),
    device("NVIDIA H800 PCIe", 80, {kNone, kNone, kNone, 756, 756}),
    device("NVIDIA H20", 96, {1, 44, 74, 148, 148, 296, 296}),
    device("NVIDIA H20-3e", 141, {kNone, kNone, kNone, 148, 148, kNone, 296}),
    // H200 and GH200: ml-engineering, copies of the data sheets. A GH200 named 120GB or 480GB has that much CPU memory
    device("NVIDIA H200", 141, {67, 67, 494.7, 989.4, 989.4, 1978.9, 1978.9}),
    device("NVIDIA H200 NVL", 141, {60, 60, 417.5, 835.5, 835.5, 1670.5, 1670.5}),
    device("NVIDIA GH200 120GB", 96, {67, 67, 494.7, 989.4, 989.4, 1978.9, 1978.9}),
    device("NVIDIA GH200 480GB", 96, {67, 67, 494.7, 989.4, 989.4, 1978.9, 1978.9}),
    device("NVIDIA GH200 144G HBM3e", 144, {67, 67, 494.7, 989.4, 989.4, 1978.9, 1978.9}),
    // Blackwell, one GPU of a superchip: torchtitan, ml-engineering, copies of the technical brief
    device("NVIDIA B200", 180, {37, 75, 1125, 2250, 2250, 4500, 4500}),
    device("NVIDIA GB200", 186, {kNone, 80, 1250, 2500, 2500, 5000, 5000}),
    device("NVIDIA B300 SXM6 AC", 270, {1.25, 75, 1125, 2250, 2250, 4500}),
    device("NVIDIA GB300", 279, {kNone, 80, 1250, 2500, 2500, 5000}),
    // GeForce, at the rated clock, which these cards can exceed: llm.c, nanochat, gpumap
    device("NVIDIA GeForce RTX 3090", 24, {kNone, 35.6, 35.6, 71, 71, kNone, 284}),
    device("NVIDIA GeForce RTX 4090", 24, {1.29, 82.6, 82.6, 165.2, 165.2, 330.3, 660.6}),
    device("NVIDIA GeForce RTX 5090", 32, {1.64, 104.8, 104.8, 209.5, 209.5, 419, 838}),
    // Workstation cards: gpumap, torchtitan, copies of the RTX Blackwell white paper
    device("NVIDIA RTX A6000", 48, {0.605, 38.7, 77.4, 154.8, 154.8, kNone, 309.7}),
    device("NVIDIA RTX 6000 Ada Generation", 48, {1.42, 91.1, 182, 364, 364, 728, 728}),
    device("NVIDIA RTX PRO 6000 Blackwell Workstation Edition", 96, {1.97, 126, 251.9, 503.8, 503.8, 1007.6, 1007.6}),
    device("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", 96,
           {kNone, 109.7, 219.5, 438.9, 438.9, 877.8, 877.8}),
    device("NVIDIA RTX PRO 6000 Blackwell Server Edition", 96, {}),
    // AMD: torchtitan, ml-engineering, PyTorch. An MI250X shows as two devices; this is one of them
    device("AMD Instinct MI250X", 64, {47.9, 47.9, kNone, 191.5, 191.5, kNone, 191.5}),
    device("AMD Instinct MI300X", 192, {163.4, 163.4, 653.7, 1307.4, 1307.4, 2614.9, 2614.9}),
};

}  // namespace

std::optional<DeviceSpec> find_device(std::string_view name) {
  constexpr std::string_view kVendor = "NVIDIA ";  // older drivers leave it out
  const auto found = std::ranges::find_if(kDevices, [&](const DeviceSpec& spec) {
    return spec.name == name || (spec.name.starts_with(kVendor) && spec.name.substr(kVendor.size()) == name);
  });
  return found == kDevices.end() ? std::nullopt : std::optional(*found);
}

std::span<const DeviceSpec> known_devices() { return kDevices; }

}  // namespace apex_hooks
