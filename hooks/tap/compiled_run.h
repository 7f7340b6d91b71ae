// One run of a compiled graph on this thread. To autograd the graph is a single node, so its operators leave no notes
// of their own.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include <c10/util/ArrayRef.h>

#include "hooks/tap/entry.h"

namespace at {
class Tensor;
}
namespace c10 {
struct IValue;
}

namespace apex_hooks::tap {

struct Call;
class Outlet;

/// What the text of a graph says.
struct CompiledGraph {
  using Sizes = std::vector<std::int64_t>;  // negative where any size will do
  struct HeavyCall {
    Sizes left;
    Sizes right;
    bool is_backward_operator = false;
    bool has_gradient = false;  // among what its operands were made from
  };
  using JobCall = std::pair<std::string, std::vector<Sizes>>;  // one of the job's own operators, and its tensors
  using Operand = std::pair<std::size_t, bool>;                // its call's place, and whether it is the left

  bool trains = false;  // it is the forward or the backward of a pair
  std::vector<HeavyCall> calls;
  std::vector<JobCall> forward_job_calls;
  std::vector<Operand> copied_operands;  // of the graph's inputs, by kernels that the tap does not see
};

class CompiledRun {
 public:
  /// `copied` has the input behind each of the graph's `copied_operands`.
  CompiledRun(const CompiledGraph& graph, const std::vector<at::Tensor>& copied);
  ~CompiledRun();
  CompiledRun(const CompiledRun&) = delete;
  CompiledRun& operator=(const CompiledRun&) = delete;

  bool trains() const { return graph_.trains; }

  /// Takes `call` for the first of the graph's calls that has its sizes and is still to come. The compiler may have put
  /// them in another order, but calls with equal sizes cost the same.
  void follow(const Call& call);

  // Of the call that was followed last.
  bool is_forward_work() const { return graph_.trains && current_.is_forward_work; }
  WeightId copied_weight() const { return current_.weight; }
  bool copy_is_left() const { return current_.weight_is_left; }

  /// Lives while one of the job's own operators runs.
  class JobOperator {
   public:
    /// `run` may be null. `arguments` are the operator's.
    JobOperator(CompiledRun* run, const std::string& name, c10::ArrayRef<c10::IValue> arguments);
    ~JobOperator();
    JobOperator(const JobOperator&) = delete;
    JobOperator& operator=(const JobOperator&) = delete;

   private:
    CompiledRun* run_;
  };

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

  struct Expected {
    const CompiledGraph::HeavyCall* call = nullptr;
    bool is_forward_work = false;
    WeightId weight = kNoWeight;
    bool weight_is_left = false;
  };

  const CompiledGraph& graph_;
  std::deque<Expected> expected_;
  Expected current_;
  std::deque<const CompiledGraph::JobCall*> expected_job_calls_;
  int job_depth_ = 0;
  std::deque<Half> halves_;  // the newest first
  WeightId latest_weight_ = kNoWeight;
  CompiledRun* outer_;
};

}  // namespace apex_hooks::tap
