#include <stdexcept>

#include <ATen/SequenceNumber.h>
#include <c10/util/ScopeExit.h>

#include <apex_hooks/flops.h>

#include "hooks/meter.h"
#include "hooks/tap/install.h"
#include "hooks/tap/recorder.h"

namespace apex_hooks {

using tap::Recorder;

FlopCount count_flops(const std::function<void()>& work) {
  Meter meter;
  work();
  FlopCount count;
  for (const Flops& flops : meter.take()) count += flops;
  count.uncounted = meter.uncounted();
  return count;
}

AttentionMask::AttentionMask(Mask mask) {
  if (mask.window < 0) {
    throw std::invalid_argument("AttentionMask: the window is " + std::to_string(mask.window) +
                                "; it must be a number of keys, or 0 for no limit");
  }
  const tap::DeclaredMask declared = {
      .window = mask.window < tap::Band::kAll ? static_cast<std::int32_t>(mask.window) : 0,
      .causal = mask.causal,
      .given = true};
  Recorder::of_this_thread().masks.open({this, declared, at::sequence_number::peek()});
}

AttentionMask::~AttentionMask() { Recorder::of_this_thread().masks.close(this); }

WorkScope::WorkScope(Work work) {
  const auto classing = work == Work::split ? tap::Classing::split : tap::Classing::replicated;
  Recorder::of_this_thread().classings.open({this, classing, at::sequence_number::peek()});
}

WorkScope::~WorkScope() { Recorder::of_this_thread().classings.close(this); }

void register_formula(const std::string& op, std::function<std::int64_t(c10::ArrayRef<c10::IValue>)> formula) {
  tap::set_formula(op, std::move(formula));
}

void mark_copy(const at::Tensor& copy, const std::string& parameter) {
  if (!tap::notice.tracing.get()) return;
  const auto lock = tap::lock_shared_state();
  tap::mark_weight_copy(copy, tap::audience().marked_id(parameter));
}

GraphFlops::GraphFlops(const std::function<void()>& capture) {
  tap::install();
  const auto captured = std::make_shared<tap::Capture>();
  {
    const auto lock = tap::lock_shared_state();
    tap::audience().begin(*captured);
  }
  const auto end = c10::make_scope_exit([&] {
    const auto lock = tap::lock_shared_state();
    tap::audience().end(*captured);
  });
  capture();
  captured_ = captured;
}

void GraphFlops::replayed() const {
  Recorder* const recorder = Recorder::if_counting();
  if (recorder == nullptr) return;
  for (const tap::Entry& entry : captured_->entries) recorder->outlet.add(entry);
  for (const auto& [op, calls] : captured_->uncounted) recorder->outlet.add_uncounted(op, calls);
}

}  // namespace apex_hooks
