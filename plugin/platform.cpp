#include "plugin/platform.h"

#include <algorithm>
#include <limits>

#include <fmt/format.h>

#include <apex_hooks/devices.h>

#include "distributed/startup/combine.h"
#include "hooks/cpu_peak.h"

namespace apex_hooks {
namespace {

// Noise only ever lowers a measurement, so the best of all the ranks with this kind of CPU is the truest.
Peaks best_measured(Assembly& assembly, const std::string& cpu, const Peaks& own) {
  using Rates = std::map<std::string, std::map<std::size_t, double>>;
  Rates rates;
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (own[i]) rates[cpu][i] = *own[i];
  }
  rates = combine(assembly, "peaks", rates, [](Rates& into, const Rates& more) {
    for (const auto& [name, by_arithmetic] : more) {
      for (const auto& [i, rate] : by_arithmetic) into[name][i] = std::max(into[name][i], rate);
    }
  });
  Peaks best{};
  for (const auto& [i, rate] : rates[cpu]) best[i] = rate;
  return best;
}

}  // namespace

Seat seat_on(const DeviceIdentity& device) {
  Seat seat = find_seat();
  seat.threads = device.threads;
  seat.gpus = device.uuids;
  return seat;
}

Platform::Platform(Assembly& assembly, DeviceIdentity identity, std::optional<double> given_tflops)
    : device(std::move(identity)), hardware(assembly, seat_on(device)), share(hardware.share()) {
  const bool measures = !given_tflops && !device.is_accelerator;
  const Peaks measured = best_measured(assembly, device.name, measures ? measure_core_peaks() : Peaks{});
  if (given_tflops) {
    share = 1;
    peak = {.source = "given", .unit = "rank", .devices = static_cast<double>(assembly.size())};
    peak.flops_per_second.fill(*given_tflops * 1e12);
  } else if (measures) {
    peak = {.source = "measured", .unit = "core", .devices = hardware.devices(), .flops_per_second = measured};
  } else {
    const auto known = find_device(device.name);
    peak = {.source = known ? "table" : "unknown", .unit = "gpu", .devices = hardware.devices()};
    if (known) peak.flops_per_second = known->peaks;
    // Where the hardware has no TF32, LibTorch's switch for it changes nothing.
    auto& tf32 = peak.flops_per_second[Arithmetic::tf32];
    if (!tf32) tf32 = peak.flops_per_second[Arithmetic::fp32];
  }
}

Findings unknown_peak(const PeakRecord& peak, const std::string& device) {
  if (std::ranges::any_of(peak.flops_per_second, &std::optional<double>::has_value)) return {};
  return {{.status = Status::warn,
           .what = fmt::format("no peak is known for '{}', so MFU is null", device),
           .fix = "pass each rank's dense peak with --apex-peak-tflops"}};
}

[[gnu::hot]] AtPeak seconds_at_peak(const PerArithmetic<Flops>& tally, const Peaks& peaks) {
  AtPeak seconds;
  for (std::size_t i = 0; i < tally.size(); ++i) {
    if (tally[i] == Flops{}) continue;
    const auto at_peak = [&](std::int64_t flops) {
      return flops == 0 ? 0.0
                        : static_cast<double>(flops) / peaks[i].value_or(std::numeric_limits<double>::quiet_NaN());
    };
    seconds.model += at_peak(tally[i].model());
    seconds.repeated += at_peak(tally[i].recompute + tally[i].duplicate);
    seconds.masked += at_peak(tally[i].masked);
  }
  return seconds;
}

}  // namespace apex_hooks
