// What differs between the releases of LibTorch that this builds with.
#pragma once

#include <c10/core/ScalarType.h>
#include <torch/version.h>

#define APEX_HOOKS_LIBTORCH_SINCE(major, minor) \
  (TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= (major) * 100 + (minor))

namespace apex_hooks {

/// Whether each byte holds two values.
constexpr bool is_float4([[maybe_unused]] c10::ScalarType type) {
#if APEX_HOOKS_LIBTORCH_SINCE(2, 8)
  return type == c10::kFloat4_e2m1fn_x2;
#else
  return false;
#endif
}

}  // namespace apex_hooks
