// For code that runs a compiler, and knows what the tap cannot see of its work.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace at {
class Tensor;
}

namespace apex_hooks::tap {

/// How many heavy operators the tap has seen on this thread. None while it is not counting there.
std::optional<std::uint64_t> operators_seen();

/// Lists a call of `kernel` among the uncounted.
void mark_uncounted(const std::string& kernel);

/// Says that each of `copies` is, or was made from, its original, which may be a weight.
void mark_conversions(const std::vector<at::Tensor>& copies, const std::vector<at::Tensor>& originals);

/// While it lives, nothing on this thread is counted.
class Uncounting {
 public:
  Uncounting();
  ~Uncounting();
  Uncounting(const Uncounting&) = delete;
  Uncounting& operator=(const Uncounting&) = delete;

 private:
  bool before_;
};

}  // namespace apex_hooks::tap
