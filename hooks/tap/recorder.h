// One thread's part of the tap: it turns the operators that the thread runs into entries.
#pragma once

#include <cstdint>
#include <memory>

#include <c10/core/impl/LocalDispatchKeySet.h>

#include "hooks/tap/audience.h"
#include "hooks/tap/call.h"
#include "hooks/tap/scopes.h"
#include "hooks/tap/squares.h"
#include "hooks/tap/visit.h"
#include "hooks/tap/weights.h"

namespace apex_hooks::tap {

class CompiledRun;

/// A running scaled_dot_product_attention, whose kernel may be plain products or be given padded heads.
struct OpenAttention {
  std::int64_t queries = 0;
  std::int64_t keys = 0;
  HeadSizes heads = {};
  bool causal = false;
  bool unread_mask = false;
};

class alignas(kCacheLine) Recorder {
 public:
  static Recorder& of_this_thread() { return current_ != nullptr ? *current_ : start(); }

  /// None if nobody counts, or inside an operator that is being counted.
  [[gnu::always_inline]] static Recorder* if_counting() {
    if (C10_UNLIKELY(!notice.listening)) return nullptr;
    Recorder& recorder = of_this_thread();
    return C10_UNLIKELY(recorder.inside_operator) ? nullptr : &recorder;
  }

  ~Recorder();

  /// What has no known cost is booked as uncounted.
  void record(Call& call) noexcept;
  /// For two dense matrices, in plain_product.h. False if their product is left for record().
  bool record_if_plain(const at::Tensor& left, const at::Tensor& right, const at::Tensor& result,
                       bool on_cuda) noexcept;
  void record_uncounted(const std::string& op) noexcept;

  /// Says which module and shapes a failed call had.
  void explain(c10::Error& error, const Call& call) noexcept;

  /// Changes with each operator that is recorded.
  std::uint64_t calls() const { return calls_; }

  const Node*& rerun_by() { return visit_.rerun_by; }

  bool inside_operator = false;
  OpenAttention* attention = nullptr;
  CompiledRun* compiled = nullptr;
  Scopes<DeclaredMask> masks;
  Scopes<Classing> classings;
  WeightFinder weights;
  Outlet outlet;
  Squares squares;

 private:
  struct Operand {
    WeightId weight = kNoWeight;
    bool is_left = false;
  };

  Recorder();
  [[gnu::cold]] static Recorder& start();

  bool trains(bool grad_mode) const;
  Classing apply_scopes(Call& call, Phase phase);
  bool record_forward(Call& call, Phase phase, bool grad_mode);
  bool record_backward(Call& call, const Note* note, bool grad_mode);
  void rebook_as_recompute();
  Operand find_weight(const Call& call);
  Share recognise_attention(const Call& call, Entry& entry, std::uint64_t sequence);
  void leave_note(const Call& call, const Entry& entry, Share masked, std::uint64_t sequence, bool grad_mode);

  static inline constinit thread_local Recorder* current_ = nullptr;

  std::uint64_t calls_ = 0;
  WeightId previous_weight_ = kNoWeight;
  const std::uint64_t thread_;  // as autograd nodes know it
  std::shared_ptr<Notes> notes_;
  Visit visit_;
};

/// Sets a variable until the end of the block.
template <class T>
class Assigned {
 public:
  Assigned(T& variable, T value) : variable_(variable), before_(std::exchange(variable, value)) {}
  ~Assigned() { variable_ = before_; }
  Assigned(const Assigned&) = delete;
  Assigned& operator=(const Assigned&) = delete;

 private:
  T& variable_;
  T before_;
};

/// Whether LibTorch runs the operator only to learn its result's shape, for a fake tensor or to functionalize it.
inline bool is_rehearsal(c10::DispatchKeySet keys, const at::Tensor& operand) {
  if (!keys.has_backend(c10::BackendComponent::MetaBit)) return false;
  return operand.key_set().has(c10::DispatchKey::Python) || operand.key_set().has(c10::DispatchKey::Fake) ||
         c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::Functionalize);
}

}  // namespace apex_hooks::tap
