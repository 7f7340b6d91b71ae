// Counting the FLOPs of the operators that really run.
//
//   auto flops = apex_hooks::count_flops([&] { model->forward(x).sum().backward(); });
//   std::cout << flops.forward << " + " << flops.backward;
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <apex_hooks/counts.h>

namespace apex_hooks {

namespace tap {
struct Capture;
}

struct FlopCount : Flops {
  /// Calls of heavy operators that have no formula, by name ("aten::_fft_r2c").
  std::map<std::string, std::int64_t> uncounted;
};

/// Counts what the whole process runs while `work` does, on any thread.
FlopCount count_flops(const std::function<void()>& work);

struct Mask {
  bool causal = false;
  std::int64_t window = 0;  ///< how many keys a query sees, its own included; 0 for no limit
};

/// While it lives, this thread's attention, fused or written by hand, has that mask. Fewer queries than keys are taken
/// to be the last ones. Throws std::invalid_argument for a negative window.
class AttentionMask {
 public:
  explicit AttentionMask(Mask mask);
  ~AttentionMask();
  AttentionMask(const AttentionMask&) = delete;
  AttentionMask& operator=(const AttentionMask&) = delete;
};

/// Whether the ranks along the `tensor` axis each do a part of an operator's work, or all do the same.
enum class Work { split, replicated };

/// While it lives, this thread's operators are classed as `work`, whatever weights they use.
class WorkScope {
 public:
  explicit WorkScope(Work work);
  ~WorkScope();
  WorkScope(const WorkScope&) = delete;
  WorkScope& operator=(const WorkScope&) = delete;
};

/// Gives the FLOPs of the operator "ns::op" from its arguments, in schema order. The name stands for every overload,
/// and "ns::op.overload" for one. A call for which `formula` throws or is negative is uncounted. Throws
/// std::invalid_argument if there is no such operator.
void register_formula(const std::string& op, std::function<std::int64_t(c10::ArrayRef<c10::IValue>)> formula);

/// Says that `copy`, a gathered or converted weight, stands for the parameter of that name while its storage lives.
/// Costs one branch when no hooks are attached.
void mark_copy(const at::Tensor& copy, const std::string& parameter);

/// The FLOPs of a CUDA graph, whose operators are seen while it is captured and not when it runs.
///
///   apex_hooks::GraphFlops flops([&] { graph.capture_begin(); train_on(batch); graph.capture_end(); });
///   graph.replay();
///   flops.replayed();
class GraphFlops {
 public:
  /// Runs `capture`, and keeps its FLOPs instead of counting them.
  explicit GraphFlops(const std::function<void()>& capture);
  void replayed() const;

 private:
  std::shared_ptr<const tap::Capture> captured_;
};

}  // namespace apex_hooks
