// What a rank's FLOPs are held against.
#pragma once

#include <optional>

#include <apex_hooks/records.h>

#include "distributed/startup/hardware.h"
#include "distributed/steps/sample.h"
#include "hooks/step/device.h"

namespace apex_hooks {

/// This process's.
Seat seat_on(const DeviceIdentity& device);

/// A warning if MFU cannot be known on that device.
Findings unknown_peak(const PeakRecord& peak, const std::string& device);

struct Platform {
  /// Collective.
  Platform(Assembly& assembly, DeviceIdentity identity, std::optional<double> given_tflops);

  DeviceIdentity device;
  Hardware hardware;
  PeakRecord peak;
  double share = 0;  // this rank's part of peak.devices

  Findings unknown_peak() const { return apex_hooks::unknown_peak(peak, device.name); }
};

/// Each operator against the peak of the arithmetic that it used.
AtPeak seconds_at_peak(const PerArithmetic<Flops>& tally, const Peaks& peaks);

}  // namespace apex_hooks
