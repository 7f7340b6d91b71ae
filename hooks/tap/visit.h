// What an operator is that runs inside backward: a gradient, or forward work run again.
#pragma once

#include <cstdint>
#include <memory>

#include "hooks/tap/call.h"

namespace apex_hooks::tap {

/// Tells an operator from the others of its autograd node.
std::uint16_t signature_of(const Call& call);

/// One run of an autograd node on this thread.
class Visit {
 public:
  /// False outside backward. Otherwise this is now the visit of the running node.
  bool follow(const Call& call, bool grad_mode);

  Phase phase_of(const Call& call, bool grad_mode) const;

  const torch::autograd::Node* node() const { return node_; }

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

  /// True once in a visit.
  bool starts_recompute() { return !std::exchange(recomputing_, true); }

 private:
  void enter(const Call& call, bool grad_mode);
  bool runs_forward_again(bool grad_mode) const;
  bool has_custom_note() const { return has_note_ && read_.note.tentative != 0; }

  const torch::autograd::Node* node_ = nullptr;
  std::uint64_t sequence_ = 0;
  int task_ = -1;
  bool keeps_graph_ = false;

  Notes::Reader read_;
  bool has_note_ = false;

  bool is_checkpoint_ = false;  // a custom Function that is running its forward again
  std::size_t hooks_at_start_ = 0;
  bool recomputing_ = false;
  std::optional<Surroundings> surroundings_;

  std::uint64_t forward_thread_ = 0;
  std::shared_ptr<Notes> forward_notes_;
};

}  // namespace apex_hooks::tap
