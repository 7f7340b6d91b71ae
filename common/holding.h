// What one rank holds of a model, described without LibTorch so that ranks can compare and count it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace apex_hooks {

/// One distinct parameter tensor.
struct Holding {
  std::string name;
  std::vector<std::string> aliases = {};  // its other names, where it is registered more than once
  std::vector<std::int64_t> shape = {};
  std::string dtype = {};  // "float32", "bfloat16", ...
  std::int64_t elements = 0;
  std::int64_t bytes = 0;
  bool trainable = true;
  std::optional<std::uint64_t> fingerprint = {};  // of its values in row-major order; none on the meta device
  bool constant = false;                          // every element has the same bytes
};

}  // namespace apex_hooks
