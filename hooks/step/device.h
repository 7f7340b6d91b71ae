// The device that a rank trains on: what it is, and its clock.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace apex_hooks {

struct Parameter;

struct DeviceIdentity {
  std::string name;
  bool is_accelerator = false;
  std::vector<std::string> uuids = {};  // one for each accelerator that the model is on
  int threads = 1;                      // that LibTorch computes with on the host

  bool operator==(const DeviceIdentity&) const = default;
};

class Device {
 public:
  virtual ~Device() = default;

  virtual DeviceIdentity identity() const = 0;

  /// Puts the mark that the first stretch of time is counted from.
  virtual void start() = 0;

  /// Puts a mark behind the work queued so far. False if that cannot be done now: a CUDA graph is being captured.
  virtual bool mark() = 0;

  /// Once the device has reached the oldest unread mark: the seconds since the mark before it. Never waits.
  virtual std::optional<double> read_mark() = 0;

  /// The most that tensors have taken up on it.
  virtual std::optional<std::int64_t> peak_bytes() const { return std::nullopt; }
};

/// The accelerator that holds the parameters, or else the CPU.
std::unique_ptr<Device> device_of(const std::vector<Parameter>& parameters);

std::string libtorch_version();

}  // namespace apex_hooks
