#include "hooks/step/device.h"

#include <deque>
#include <fstream>
#include <utility>

#include <ATen/Parallel.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include "common/clock.h"
#include "hooks/census.h"
#include "hooks/release.h"
#include "hooks/step/cuda_driver.h"

#if APEX_HOOKS_LIBTORCH_SINCE(2, 11)
#include <c10/core/CachingDeviceAllocator.h>
#endif

namespace apex_hooks {
namespace {

std::string cpu_name() {
  std::ifstream cpus("/proc/cpuinfo");
  for (std::string line; std::getline(cpus, line);) {
    if (line.starts_with("model name") && line.find(": ") != std::string::npos) return line.substr(line.find(": ") + 2);
  }
  return "CPU";
}

class Cpu final : public Device {
 public:
  DeviceIdentity identity() const override { return {.name = cpu_name(), .threads = at::get_num_threads()}; }

  void start() override { last_read_ = now(); }

  [[gnu::hot]] bool mark() override {
    marks_.push_back(now());
    return true;
  }

  std::optional<double> read_mark() override {
    const double time = marks_.front();
    marks_.pop_front();
    return time - std::exchange(last_read_, time);
  }

 private:
  std::deque<double> marks_;
  double last_read_ = 0;
};

void* cuda_handle_of(const c10::Stream& stream) {
#if APEX_HOOKS_LIBTORCH_SINCE(2, 11)
  return stream.native_handle();
#else
  // c10::cuda::CUDAStream::stream(), whose object is a c10::Stream and nothing more.
  static auto* const handle_of = reinterpret_cast<void* (*)(const c10::Stream*)>(
      dlsym(dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD), "_ZNK3c104cuda10CUDAStream6streamEv"));
  return handle_of != nullptr ? handle_of(&stream) : nullptr;
#endif
}

// Marks are events on the calling thread's current stream. They are reused, and only ever polled.
class Accelerator final : public Device {
 public:
  explicit Accelerator(std::vector<c10::Device> devices) : devices_(std::move(devices)), backend_(type()) {}

  DeviceIdentity identity() const override {
    const bool is_cuda = type() == c10::kCUDA;
    const auto name = is_cuda ? cuda_device_name(devices_.front().index()) : std::nullopt;
    DeviceIdentity identity{.name = name.value_or(c10::DeviceTypeName(type())), .is_accelerator = true};
    for (const c10::Device device : devices_) {
      const auto uuid = is_cuda ? cuda_device_uuid(device.index()) : std::nullopt;
      // Without a UUID sharing cannot be seen, so each rank's device is taken to be its own.
      identity.uuids.push_back(uuid.value_or(fmt::format("{} of {:x}.{}", device.str(), gethostid(), getpid())));
    }
    return identity;
  }

  void start() override { mark(); }

  [[gnu::hot]] bool mark() override {
    const c10::Stream stream = backend_.getStream(devices_.front());
    if (type() == c10::kCUDA && cuda_stream_is_capturing(cuda_handle_of(stream))) return false;
    if (spare_.empty()) spare_.emplace_back(type(), c10::EventFlag::BACKEND_DEFAULT);  // that is, with timing
    spare_.back().record(stream);
    marks_.push_back(std::move(spare_.back()));
    spare_.pop_back();
    return true;
  }

  std::optional<double> read_mark() override {
    if (!marks_[1].query() || !marks_[0].query()) return std::nullopt;  // they may be on different streams
    const double milliseconds = marks_[0].elapsedTime(marks_[1]);
    spare_.push_back(std::move(marks_.front()));
    marks_.pop_front();
    return milliseconds / 1e3;
  }

#if APEX_HOOKS_LIBTORCH_SINCE(2, 11)
  std::optional<std::int64_t> peak_bytes() const override {
    auto* allocator = dynamic_cast<c10::DeviceAllocator*>(c10::GetAllocator(type()));
    if (allocator == nullptr) return std::nullopt;
    return allocator->getDeviceStats(devices_.front().index()).allocated_bytes.front().peak;
  }
#endif

 private:
  c10::DeviceType type() const { return devices_.front().type(); }

  std::vector<c10::Device> devices_;
  c10::impl::VirtualGuardImpl backend_;
  std::deque<c10::Event> marks_;  // the last one read, then the unread ones
  std::vector<c10::Event> spare_;
};

}  // namespace

std::unique_ptr<Device> device_of(const std::vector<Parameter>& parameters) {
  std::vector<c10::Device> accelerators;
  for (const Parameter& parameter : parameters) {
    const c10::Device device = parameter.tensor.device();
    if (device.is_cpu() || device.is_meta() || std::ranges::find(accelerators, device) != accelerators.end()) continue;
    accelerators.push_back(device);
  }
  if (accelerators.empty()) return std::make_unique<Cpu>();
  return std::make_unique<Accelerator>(std::move(accelerators));
}

std::string libtorch_version() { return TORCH_VERSION; }

}  // namespace apex_hooks
