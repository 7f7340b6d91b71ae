#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include <c10/core/CPUAllocator.h>
#include <gmock/gmock.h>
#include <torch/torch.h>

#include "hooks/census.h"
#include "hooks/probe.h"

namespace apex_hooks {

inline void PrintTo(const Finding& finding, std::ostream* out) { *out << to_string(Findings{finding}); }

template <class... Parts>
auto has_all(const Parts&... parts) {
  return testing::AllOf(testing::HasSubstr(parts)...);
}

/// Just one finding, of that status, with all these in its text.
template <class... Parts>
auto is_one(Status status, const Parts&... parts) {
  const auto text = [](const Finding& finding) { return to_string(Findings{finding}); };
  return testing::ElementsAre(
      testing::AllOf(testing::Field(&Finding::status, status), testing::ResultOf(text, has_all(parts...))));
}

inline Findings findings_of(const Model& model, const Probe& probe, const Dims& dims = {}) {
  return run_probe(model, dims, probe, nullptr).findings;
}

inline Holding holding_of(const at::Tensor& tensor) { return holdings_of({{"w", {}, tensor}}).front(); }

inline at::Tensor trainable(at::IntArrayRef sizes, at::TensorOptions options = {}) {
  return torch::ones(sizes, options).requires_grad_();
}

/// The most bytes of host tensors that were alive at once, of those made while it lives. They must not outlive it.
class PeakMemory : c10::Allocator {
 public:
  PeakMemory() {
    alive = peak = 0;
    c10::SetCPUAllocator(this);
  }
  ~PeakMemory() override { c10::SetCPUAllocator(usual_); }

  std::int64_t bytes() const { return peak; }

 private:
  struct Block {
    c10::DataPtr memory;
    std::int64_t size;
  };

  c10::DataPtr allocate(std::size_t size) override {
    auto* block = new Block{usual_->allocate(size), static_cast<std::int64_t>(size)};
    peak = std::max(peak, alive += block->size);
    const auto release = [](void* context) {
      const std::unique_ptr<Block> released(static_cast<Block*>(context));
      alive -= released->size;
    };
    return {block->memory.get(), block, release, at::kCPU};
  }

  void copy_data(void* to, const void* from, std::size_t size) const override { default_copy_data(to, from, size); }

  static inline std::int64_t alive = 0;
  static inline std::int64_t peak = 0;
  c10::Allocator* usual_ = c10::GetCPUAllocator();
};

}  // namespace apex_hooks
