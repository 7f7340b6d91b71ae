#include "hooks/tap/visit.h"

namespace apex_hooks::tap {

std::uint16_t signature_of(const Call& call) {
  std::uint64_t hash = 0;
  for (const at::Tensor* operand : {&call.left(), &call.right()}) {
    if (operand->is_nested() || operand->is_mkldnn() || operand->dim() == 0) continue;
    for (const std::int64_t size : operand->sizes()) hash = hash * 1021 + size;
    hash = hash * 1021 + operand->strides().back();
  }
  return static_cast<std::uint16_t>(hash * 0x9E3779B97F4A7C15ULL >> 48);
}

void Visit::open_notes_of(std::uint64_t thread) {
  forward_thread_ = thread;
  forward_notes_ = Notes::of(thread);
}

Phase Visit::phase_of(const Call& call) {
  if (std::exchange(is_new_, false)) enter(call);
  is_checkpoint_ |= starts_like_forward_ && grad_mode() && saved_tensor_hooks() == hooks_at_start_;
  return !call.op.formula->is_backward && runs_forward_again() ? Phase::recompute : Phase::backward;
}

void Visit::enter(const Call& call) {
  starts_like_forward_ = is_checkpoint_ = recomputing_ = false;
  doubted_.clear();
  surroundings_.reset();
  if (!has_custom_note()) return;
  has_note_ = !is_builtin(*node_);
  if (!has_note_) return;
  // A checkpoint starts with the operator that its forward started with, but a derivative may too. It gives itself
  // away by switching gradients on, or by that operator being inside another Function, whose number the note then has.
  starts_like_forward_ = signature_of(call) == read_.note.signature;
  is_checkpoint_ = starts_like_forward_ && read_.note.sequence != sequence_;
  hooks_at_start_ = saved_tensor_hooks();
}

bool Visit::runs_forward_again() const {
  if (node_ == rerun_by || (is_checkpoint_ && saved_tensor_hooks() >= hooks_at_start_)) return true;
  if (!grad_mode()) return in_python_function_forward() && saved_tensor_hooks() > 0;
  // Gradients are also on in a backward that creates a graph. That keeps the old graph, except under functorch.
  const bool is_derivative = has_note_ && !read_.note.tentative;
  return saved_tensor_hooks() > 0 || (!keeps_graph_ && !is_derivative);
}

const Visit::Surroundings& Visit::surroundings() {
  if (surroundings_) return *surroundings_;
  Surroundings& found = surroundings_.emplace();
  if (has_custom_note()) {
    // Scopes that were opened inside the Function will be opened again.
    const std::uint64_t function_age = read_.note.sequence - sequence_ + 1;
    if (read_.note.mask_age >= function_age) found.mask = read_.note.mask;
    if (read_.note.classing_age >= function_age) found.classing = read_.note.owner.classing;
    found.weight = read_.note.owner.weight;
  } else if (const auto note = forward_notes_ != nullptr ? forward_notes_->nearest(sequence_) : std::nullopt) {
    found = {note->mask, note->owner.classing, note->owner.weight};
  }
  return found;
}

std::int64_t Visit::reclaim_no_grad(Phase phase, std::int64_t flops) {
  if (!has_custom_note() || read_.no_grad <= 0) return 0;
  if (phase == Phase::recompute && runs_forward_again()) return is_checkpoint_ || saved_tensor_hooks() == 0 ? flops : 0;
  if (read_.note.sequence != sequence_) return 0;
  const std::int64_t reclaimed = std::min(flops, read_.no_grad);
  read_.no_grad -= reclaimed;
  return reclaimed;
}

void Visit::doubt(const Entry& entry) {
  if (starts_like_forward_ && !is_checkpoint_) doubted_.push_back(entry);
}

std::vector<Entry> Visit::take_mistaken() {
  if (!is_checkpoint_) return {};
  for (const Entry& entry : doubted_) read_.no_grad -= entry.no_grad;
  return std::exchange(doubted_, {});
}

}  // namespace apex_hooks::tap
