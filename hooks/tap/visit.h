// What an operator is that runs inside backward: a gradient, or forward work run again.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <ATen/SavedTensorHooks.h>
#include <c10/core/AutogradState.h>
#include <torch/csrc/autograd/graph_task.h>

#include "hooks/tap/call.h"
#include "hooks/tap/graph.h"

namespace apex_hooks::tap {

/// Tells an operator from the others of its autograd node.
std::uint16_t signature_of(const Call& call);

/// One run of an autograd node on this thread.
class Visit {
 public:
  bool grad_mode() const { return autograd_.get_grad_mode(); }

  /// False outside backward. Otherwise this is now the visit of the running node.
  bool follow();

  Phase phase_of(const Call& call);

  /// Whether this is an ATen operator's own derivative in an ordinary backward, where every product is a gradient.
  bool is_plain() const {
    return has_note_ && !read_.note.tentative && !grad_mode() && !in_python_function_forward() && node_ != rerun_by;
  }

  /// The node, if it is the derivative of an ATen operator.
  const Node* builtin_node() {
    if (&typeid(*node_) != known_builtin_ && !is_builtin(*node_)) return nullptr;
    known_builtin_ = &typeid(*node_);
    return node_;
  }

  /// What the node's forward operator left. For a custom Function, that is the first operator that it ran.
  const Note* note() const { return has_note_ ? &read_.note : nullptr; }

  /// The scopes and the preceding weight of the forward work that is now run again.
  struct Surroundings {
    DeclaredMask mask = {};
    Classing classing = Classing::by_weight;
    WeightId weight = kNoWeight;
  };
  const Surroundings& surroundings();

  /// The forward of a custom Function runs without gradients, and looks like a teacher's until its backward runs.
  /// Returns how much of `flops` shows that `no_grad` was booked wrongly.
  std::int64_t reclaim_no_grad(Phase phase, std::int64_t flops);

  /// A checkpoint that starts without gradients looks like a derivative until it switches them on. The first keeps
  /// what was booked as backward until then, and the second hands that back.
  void doubt(const Entry& entry);
  std::vector<Entry> take_mistaken();

  /// True once in a visit.
  bool starts_recompute() { return !std::exchange(recomputing_, true); }

  /// The node that is known to be running forward work again, if any.
  const Node* rerun_by = nullptr;

 private:
  [[gnu::cold]] void open_notes_of(std::uint64_t thread);
  void enter(const Call& call);
  bool runs_forward_again() const;
  bool has_custom_note() const { return has_note_ && read_.note.tentative != 0; }

  // Python's checkpoint without re-entry runs its forward again under hooks that catch the saved tensors.
  static std::size_t saved_tensor_hooks() { return at::SavedTensorDefaultHooks::get_tls_state().stack.size(); }
  // Only there is forward-mode differentiation switched off as well.
  bool in_python_function_forward() const { return !autograd_.get_fw_grad_mode() && !autograd_.get_inference_mode(); }

  const c10::AutogradState& autograd_ = c10::AutogradState::get_tls_state();
  const Node* node_ = nullptr;
  std::uint64_t sequence_ = 0;
  int task_ = -1;
  bool keeps_graph_ = false;
  const std::type_info* known_builtin_ = nullptr;

  Notes::Reader read_;
  bool has_note_ = false;

  bool is_new_ = false;  // what follows is still the last visit's
  bool starts_like_forward_ = false;
  bool is_checkpoint_ = false;  // a custom Function that is running its forward again
  std::vector<Entry> doubted_;
  std::size_t hooks_at_start_ = 0;
  bool recomputing_ = false;
  std::optional<Surroundings> surroundings_;

  std::uint64_t forward_thread_ = 0;
  std::shared_ptr<Notes> forward_notes_;
};

inline bool Visit::follow() {
  const Node* const node = torch::autograd::get_current_node().get();  // the engine holds it while it runs
  if (node == nullptr) return false;
  const bool is_same_node = node == node_ && node->sequence_nr() == sequence_;
  // Only phase_of() keeps what must start afresh if another backward runs the same node.
  if (is_same_node && is_new_ && is_plain()) return true;
  const int task = torch::autograd::get_current_graph_task_id();
  if (C10_UNLIKELY(task < 0)) return false;
  if (C10_UNLIKELY(is_same_node && task == task_)) return true;

  if (task != task_) [[unlikely]] {
    keeps_graph_ = torch::autograd::get_current_graph_task_keep_graph();
  }
  node_ = node;
  task_ = task;
  sequence_ = node->sequence_nr();
  is_new_ = true;
  if (node->thread_id() != forward_thread_ || forward_notes_ == nullptr) open_notes_of(node->thread_id());
  has_note_ = forward_notes_ != nullptr && forward_notes_->read(sequence_, !keeps_graph_, read_);
  return true;
}

}  // namespace apex_hooks::tap
