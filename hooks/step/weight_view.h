// A parameter as it was when the hooks were bound to it. It keeps nothing alive.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "hooks/step/readback.h"

namespace apex_hooks {

class WeightView {
 public:
  /// `owner` is its module, which goes when it is swapped out even if an optimizer keeps the tensor.
  explicit WeightView(const at::Tensor& tensor, const std::shared_ptr<const void>& owner = {});

  /// How many bytes read() can reach: none on the meta device, or if its elements have gaps between them.
  std::size_t bytes() const { return bytes_; }

  /// True once the tensor or its owner is gone, or it has been given other memory.
  bool was_replaced() const;

  enum class Read { impossible, done, started };

  /// On the host, puts the fingerprint of those bytes in `hash`. On an accelerator, starts `readback` on them.
  Read read(std::size_t start, std::size_t count, std::uint64_t& hash, Readback& readback) const;

 private:
  struct Weak;
  std::shared_ptr<const Weak> weak_;
  std::size_t bytes_ = 0;
};

}  // namespace apex_hooks
