// A job as its optimizers show it: which of them ends a step, and what they train. It keeps no weight alive.
#pragma once

#include <memory>
#include <unordered_set>
#include <vector>

#include "hooks/step/device.h"
#include "launch/preload/calls.h"
#include "launch/preload/survey.h"

namespace apex_hooks::preload {

class Optimizers {
 public:
  using Optimizer = torch::optim::Optimizer;

  Optimizers();
  ~Optimizers();

  void built(const Optimizer& optimizer);

  /// Told of each optimizer's step, says whether that ends one of the job's. Those of the first to step do, until
  /// another takes its place.
  bool ends_step(const Optimizer& optimizer);

  /// Whether a forward or backward pass has already used the weights.
  bool are_in_use() const;

  /// Whether weights have come since weigh() was last called.
  bool have_grown() const { return have_grown_; }

  /// Reads every weight, and the gradients that `optimizer` has just applied. Shards that were made from one seed
  /// start out equal, but do not get equal gradients.
  Weights weigh(const Optimizer& optimizer);

  std::unique_ptr<Device> device() const;

 private:
  struct Weak;

  void take_in(const Optimizer& optimizer);
  bool succeeds_leader(const Optimizer& optimizer) const;
  std::vector<Parameter> living() const;

  std::vector<Weak> weights_;
  std::unordered_set<const void*> known_;
  bool have_grown_ = false;

  const Optimizer* leader_ = nullptr;  // only compared: its destructor is inline, so its end is not seen
  std::vector<Weak> leaders_weights_;
  bool built_since_leader_ = false;
  int steps_since_leader_ = 0;
};

}  // namespace apex_hooks::preload
