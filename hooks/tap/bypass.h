// For code that knows what the tap cannot see, such as what a compiler or a checkpoint is doing.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace at {
class Tensor;
}

namespace torch::autograd {
struct Node;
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

/// While it lives, all that the running autograd node does itself is recompute, also with gradients off.
class Rerun {
 public:
  Rerun();
  ~Rerun();
  Rerun(const Rerun&) = delete;
  Rerun& operator=(const Rerun&) = delete;

 private:
  const torch::autograd::Node* before_;
};

}  // namespace apex_hooks::tap
