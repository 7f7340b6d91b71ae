// Small tensors brought to the host without waiting for their device.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace at {
class Tensor;
}

namespace apex_hooks {

/// Keeps its pinned buffer from one use to the next.
class Readback {
 public:
  Readback();
  ~Readback();
  Readback(Readback&&) noexcept;
  Readback& operator=(Readback&&) noexcept;

  /// Queues a copy on the current stream of the tensor's device.
  void start(const at::Tensor& tensor);

  bool is_ready() const;

  // Once ready.
  double number() const;
  std::span<const std::byte> bytes() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The value of a one-element tensor on the CPU.
double number_in(const at::Tensor& tensor);

}  // namespace apex_hooks
