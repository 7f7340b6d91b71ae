#include "hooks/step/cuda_driver.h"

#include <array>
#include <span>

#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

namespace apex_hooks {
namespace {

// Driver functions return 0 for success.
template <class... Arguments>
class DriverFunction {
 public:
  explicit DriverFunction(const char* name) {
    if (void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD)) {
      function_ = reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, name));
    }
  }
  bool succeeds(Arguments... arguments) const { return function_ != nullptr && function_(arguments...) == 0; }

 private:
  int (*function_)(Arguments...) = nullptr;
};

std::optional<int> handle_of(int index) {
  int device = 0;
  return DriverFunction<int*, int>("cuDeviceGet").succeeds(&device, index) ? std::optional(device) : std::nullopt;
}

}  // namespace

std::optional<std::string> cuda_device_name(int index) {
  std::array<char, 256> name{};
  const auto device = handle_of(index);
  if (!device || !DriverFunction<char*, int, int>("cuDeviceGetName").succeeds(name.data(), name.size() - 1, *device)) {
    return std::nullopt;
  }
  return name.data();
}

std::optional<std::string> cuda_device_uuid(int index) {
  std::array<unsigned char, 16> uuid{};
  const auto device = handle_of(index);
  if (!device || !DriverFunction<void*, int>("cuDeviceGetUuid_v2").succeeds(uuid.data(), *device)) return std::nullopt;
  const auto hex = [&](std::size_t start, std::size_t count) {
    return fmt::join(std::span(uuid).subspan(start, count), "");
  };
  return fmt::format("GPU-{:02x}-{:02x}-{:02x}-{:02x}-{:02x}", hex(0, 4), hex(4, 2), hex(6, 2), hex(8, 2), hex(10, 6));
}

bool cuda_stream_is_capturing(void* stream) {
  static const DriverFunction<void*, int*> is_capturing("cuStreamIsCapturing");
  int status = 0;
  return is_capturing.succeeds(stream, &status) && status != 0;
}

}  // namespace apex_hooks
