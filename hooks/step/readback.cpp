#include "hooks/step/readback.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <c10/core/Event.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/VirtualGuardImpl.h>

namespace apex_hooks {

struct Readback::State {
  at::Tensor host;
  c10::Event copied;
  c10::Device device;
};

Readback::Readback() = default;
Readback::~Readback() = default;
Readback::Readback(Readback&&) noexcept = default;
Readback& Readback::operator=(Readback&&) noexcept = default;

void Readback::start(const at::Tensor& tensor) {
  const c10::Device device = tensor.device();
  if (!state_ || state_->device != device || state_->host.dtype() != tensor.dtype() ||
      state_->host.sizes() != tensor.sizes()) {
    const c10::InferenceMode ordinary_tensor(false);
    const auto options = at::TensorOptions(tensor.dtype()).pinned_memory(true);
    state_ = std::make_unique<State>(State{at::empty(tensor.sizes(), options), c10::Event(device.type()), device});
  }
  const at::AutoDispatchBelowADInplaceOrView outside_autograd;
  state_->host.copy_(tensor, /*non_blocking=*/true);
  state_->copied.record(c10::impl::VirtualGuardImpl(device.type()).getStream(device));
}

bool Readback::is_ready() const { return state_->copied.query(); }

double Readback::number() const { return number_in(state_->host); }

std::span<const std::byte> Readback::bytes() const {
  return {static_cast<const std::byte*>(state_->host.const_data_ptr()), state_->host.nbytes()};
}

[[gnu::hot]] double number_in(const at::Tensor& tensor) {
  // item() goes through the dispatcher, which after a step's worth of cache misses takes microseconds.
  const bool is_plain = tensor.scalar_type() == at::kFloat && tensor.has_storage() && !tensor.is_neg() &&
                        !tensor.unsafeGetTensorImpl()->is_python_dispatch() && !tensor._is_zerotensor();
  return is_plain ? *static_cast<const float*>(tensor.const_data_ptr()) : tensor.item<double>();
}

}  // namespace apex_hooks
