// A short way for most of what training runs: a dense matrix times a weight, and the gradients of that.
//
// The job's operators push it out of the cache between calls, and jumps in cold code are slow. So it is inlined into
// its kernels as one straight stretch, and leaves all that is unusual to Recorder::record().
#pragma once

#include "hooks/tap/costs.h"
#include "hooks/tap/recorder.h"

namespace apex_hooks::tap {

inline bool Recorder::record_if_plain(const at::Tensor& left, const at::Tensor& right, const at::Tensor& result,
                                      bool on_cuda) noexcept {
  Ledger* const ledger = outlet.sole_ledger();
  if (C10_UNLIKELY(ledger == nullptr || attention != nullptr || compiled != nullptr)) return false;
  try {
    const Arithmetic arithmetic = arithmetic_of(left.scalar_type(), on_cuda, Tf32Switch::matmul);
    const std::int64_t flops = costs::dense_product(left, result);
    if (visit_.follow()) {
      if (C10_UNLIKELY(!visit_.is_plain() || visit_.note()->masked.part != 0)) return false;
      ledger->add({visit_.note()->owner, arithmetic, Phase::backward, flops});
    } else {
      if (C10_UNLIKELY(!visit_.grad_mode() || notes_ == nullptr)) return false;
      Entry entry = {
          {previous_weight_, Relation::follower, classings.current().value}, arithmetic, Phase::forward, flops};
      if (C10_LIKELY(notice.tracing.get())) {
        const WeightId weight = weights.find(right);
        if (C10_UNLIKELY(weight == kNoWeight)) return false;
        entry.owner = {previous_weight_ = weight, Relation::operand, entry.owner.classing};
        entry.rows = left.sizes()[0];
      } else if (masks.current().value.given) {
        return false;  // it may be a part of attention
      }
      const std::uint64_t sequence = own_sequence(left, right, true, thread_);
      if (C10_LIKELY(sequence != kNoSequence && notes_->has_room_for(sequence)))
        notes_->leave({sequence, {}, entry.owner, masks.current().value}, 0);
      ledger->add(entry);
    }
    ++calls_;
    return true;
  } catch (...) {
    return false;
  }
}

}  // namespace apex_hooks::tap
