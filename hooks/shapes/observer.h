// Seeing every operator that one thread runs during a probe.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

namespace apex_hooks {

struct Operand {
  std::string_view argument;  // its name in the operator's schema
  at::Tensor tensor;
  bool written;
};

struct OperatorCall {
  std::string_view name;  // "aten::addmm"
  std::vector<Operand> operands;
  bool direct;  // called by the job: not by another operator, nor by backward
};

class OperatorListener {
 public:
  virtual void before(const OperatorCall& call) = 0;

  /// The results of the direct call that came last.
  virtual void after(std::span<const at::Tensor> /*results*/) {}

 protected:
  ~OperatorListener() = default;
};

/// Tells the listeners of this thread's operators while it lives. Their own operators are not reported.
class OperatorObserver {
 public:
  explicit OperatorObserver(std::vector<OperatorListener*> listeners);
  ~OperatorObserver();
  OperatorObserver(const OperatorObserver&) = delete;
  OperatorObserver& operator=(const OperatorObserver&) = delete;

 private:
  struct Callbacks;

  std::vector<OperatorListener*> listeners_;
  OperatorObserver* outer_;
  bool was_recording_;
  std::uint64_t handle_ = 0;
  int depth_ = 0;
};

}  // namespace apex_hooks
