// A short way for most of what training runs: a dense matrix times a weight, and the gradients of that.
//
// The job's operators push it out of the cache between calls, and jumps in cold code are slow. So it is inlined into
// its kernels as one straight stretch, and leaves all that is unusual to Recorder::record().
#pragma once

#include "hooks/tap/costs.h"
#include "hooks/tap/recorder.h"

namespace apex_hooks::tap {

[[gnu::flatten]] inline bool Recorder::record_if_plain(const at::Tensor& left, const at::Tensor& right,
                                                       const at::Tensor& result, bool on_cuda) noexcept {
  Ledger* const ledger = outlet.sole_ledger();
  if (C10_UNLIKELY(ledger == nullptr || attention != nullptr || compiled != nullptr)) return false;
  try {
    const Arithmetic arithmetic = arithmetic_of(left.scalar_type(), on_cuda, Tf32Switch::matmul);
    const std::int64_t flops = costs::dense_product(left, result);
    if (visit_.follow()) {
      if (C10_UNLIKELY(!visit_.is_plain())) return false;
      const Note& note = *visit_.note();
      if (C10_UNLIKELY(note.owner.relation != Relation::operand || note.masked.part != 0)) return false;
      ledger->add({{note.owner.weight, Relation::operand, note.owner.classing}, arithmetic, Phase::backward, flops});
    } else {
      if (C10_UNLIKELY(!visit_.grad_mode() || notes_ == nullptr || !notice.tracing.get())) return false;
      const Owner owner = {weights.find_likely(right), Relation::operand, classings.current().value};
      if (C10_UNLIKELY(owner.weight == kNoWeight)) return false;
      const std::uint64_t sequence = own_sequence(left, right, true, thread_);
      if (C10_LIKELY(sequence != kNoSequence && notes_->has_room_for(sequence)))
        notes_->leave({sequence, {}, owner, masks.current().value}, 0);
      ledger->add({.owner = owner, .arithmetic = arithmetic, .flops = flops, .rows = left.sizes()[0]});
      previous_weight_ = owner.weight;
    }
    ++calls_;
    return true;
  } catch (...) {
    return false;
  }
}

}  // namespace apex_hooks::tap
