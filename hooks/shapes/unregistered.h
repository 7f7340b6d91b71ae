// Finding the weights that a forward pass uses and parameters() misses.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <unordered_map>
#include <vector>

#include <apex_hooks/finding.h>

#include "hooks/census.h"
#include "hooks/shapes/observer.h"

namespace apex_hooks {

/// A leaf that needs gradients, is older than the probe and is no parameter is either a lost weight or an input.
/// What tells them apart is the place that it, or a tensor made from it alone, takes in an operator.
class UnregisteredWeights final : public OperatorListener {
 public:
  explicit UnregisteredWeights(const std::vector<Parameter>& parameters);

  void before(const OperatorCall& call) override;
  void after(std::span<const at::Tensor> results) override;

  /// The probe showed this tensor, so it is an input or an output.
  void shown(const at::Tensor& tensor);

  Findings findings() const;

 private:
  /// A storage that is older than the probe: that of parameters, or that of a stranger.
  struct Source {
    std::string name;  // of a parameter; for a stranger, its shape and first use as a weight
    std::int64_t trainable_elements = 0;
    bool registered = false;
    bool used = false;  // for a stranger, as a weight
    bool used_with_gradients = false;
    bool is_data = false;
  };

  struct Origin {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;  // keeps its address from being used again
    Source* source;                                     // null for an activation
  };

  void remember(const at::Tensor& tensor, Source* source);
  Source* source_of(const at::Tensor& tensor);
  void use(Source& source, const OperatorCall& call) const;

  std::deque<Source> sources_;
  std::unordered_map<const c10::StorageImpl*, Origin> origins_;
  Source* sole_source_ = nullptr;  // of the running operator's operands
  std::string last_parameter_;
};

}  // namespace apex_hooks
