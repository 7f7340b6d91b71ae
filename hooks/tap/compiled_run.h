// One run of a compiled graph on this thread. To autograd the graph is a single node, so its operators leave no notes
// of their own.
#pragma once

#include <cstdint>
#include <deque>
#include <utility>
#include <vector>

#include "hooks/tap/entry.h"

namespace apex_hooks::tap {

struct Call;
class Outlet;

class CompiledRun {
 public:
  using Sizes = std::vector<std::int64_t>;  // negative where any size will do
  using Operands = std::pair<Sizes, Sizes>;

  /// A graph that `trains` is the forward or the backward of a pair. `recomputed` is its forward work in backward.
  CompiledRun(bool trains, std::vector<Operands> recomputed);
  ~CompiledRun();
  CompiledRun(const CompiledRun&) = delete;
  CompiledRun& operator=(const CompiledRun&) = delete;

  bool trains() const { return trains_; }

  /// True once for each of `recomputed`. Operators with equal sizes cost the same, so it does not matter which.
  bool recomputes(const Call& call);

  /// A weight's gradient does not use the weight. But the gradient of the layer's input does, just before or after it,
  /// and both use the gradient of the layer's output. `weight` is the one among the operands of `call`, if any.
  void find_owner(const Call& call, WeightId weight, bool weight_is_left, Entry& entry, Outlet& outlet);

 private:
  // One of a layer's two products, which waits for the other.
  struct Half {
    std::pair<const void*, const void*> operands;  // where they begin
    std::int64_t weight_elements = 0;
    bool uses_weight = false;
    Entry entry;

    bool completes(const Half& other) const;
  };

  bool trains_;
  std::vector<Operands> recomputed_;
  std::deque<Half> halves_;  // the newest first
  WeightId latest_weight_ = kNoWeight;
  CompiledRun* outer_;
};

}  // namespace apex_hooks::tap
