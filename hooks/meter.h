// The tap as an attached job reads it: step by step, with the work traced to the model's weights.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <apex_hooks/counts.h>

namespace at {
class Tensor;
}

namespace apex_hooks {

namespace tap {
class Book;
struct BoundWeight;
}  // namespace tap

using Tally = PerArithmetic<Flops>;

struct NamedWeight {
  std::string name;
  const at::Tensor* tensor;
};

struct WeightWork {
  std::string name;                  // empty for work that belongs to no weight
  WideFlops flops;                   // wide, since one GPU passes 2^63 within hours
  WideCount attention = 0;           // the part of flops.forward done by attention that followed this weight
  WideCount attention_backward = 0;  // the same part of flops.backward
  std::int64_t rows = 0;             // rows of input that its forward matmuls took: for an expert, its tokens
};

/// Counts from construction to destruction. Several may live at once. Calls come from one thread at a time, except
/// for last_module() and activity(), which any thread may make.
class Meter {
 public:
  Meter();
  ~Meter();
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;

  /// Replaces the weights that work is traced to, holding none of them alive. Work so far stays under its names.
  /// `replicated` says if the ranks along the `tensor` axis all hold the same weight of that name. Such work is
  /// `duplicate` where `second_copy` is set: on all of those ranks but the first. `replicated` is kept, and any thread
  /// may ask it about a name that mark_copy() gave and `weights` lacks, such as that of a part of a flat buffer. It is
  /// then asked under the tap's lock, so it must not run operators.
  void bind(const std::vector<NamedWeight>& weights, std::function<bool(const std::string&)> replicated,
            bool second_copy);

  /// The work since the last call, or since construction. Does not allocate, and its cost does not grow with the model.
  Tally take();

  /// How much `no_grad` of earlier takes the last one showed to be the forward of a custom Function that trains.
  std::int64_t no_grad_withdrawn() const;

  /// While paused, take() still counts, and by_weight() does not.
  void set_paused(bool paused);

  /// Everything so far now belongs to finished steps. Its cost does not grow with the model.
  void close_step();

  /// The unpaused work of the finished steps, sorted by name, without weights that did none. It adds up to what take()
  /// gave for them.
  std::vector<WeightWork> by_weight() const;

  /// Calls of heavy operators without a formula.
  std::map<std::string, std::int64_t> uncounted() const;

  /// Attention calls that had a mask tensor and no AttentionMask, and so were counted in full.
  std::int64_t unread_masks() const;

  /// The module whose weight was used last, forward or backward; empty if none.
  std::string last_module() const;

  /// A number that changes whenever an operator is counted.
  std::uint64_t activity() const;

 private:
  std::shared_ptr<tap::Book> book_;
  std::vector<tap::BoundWeight> bound_;
};

}  // namespace apex_hooks
