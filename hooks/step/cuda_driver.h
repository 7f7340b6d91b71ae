// The few things that c10's generic device interfaces do not tell. They come from the driver that LibTorch has
// already loaded, so the library needs no CUDA to build or to run.
#pragma once

#include <optional>
#include <string>

namespace apex_hooks {

std::optional<std::string> cuda_device_name(int index);

/// As nvidia-smi shows it. Each MIG slice has its own.
std::optional<std::string> cuda_device_uuid(int index);

bool cuda_stream_is_capturing(void* stream);

}  // namespace apex_hooks
