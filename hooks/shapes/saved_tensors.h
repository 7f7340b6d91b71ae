// Putting a model's tensors back as they were, without copying the model.
#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include <ATen/core/Tensor.h>

#include <apex_hooks/finding.h>
#include <apex_hooks/model.h>

#include "hooks/model/modules.h"
#include "hooks/shapes/observer.h"

namespace apex_hooks {

/// Small buffers are copied at once, so that not even a write through a pointer is missed. All else is copied only
/// when an operator is about to write to it. Gradients are set aside, not copied.
class SavedTensors final : public OperatorListener {
 public:
  explicit SavedTensors(const Model& model);

  void before(const OperatorCall& call) override;

  /// Call it once the modules are restored. Warns of what could not be put back.
  Findings restore();

 private:
  struct Saved {
    std::string name;
    Role role;
    at::Tensor tensor;
    at::Tensor alias;  // keeps the storage, shape and dtype that it had
    at::Tensor bytes;  // a copy of its extent, if one was made
    c10::VariableVersion counter;
    std::uint32_t version;
    std::size_t handles;
    bool is_leaf;
    bool requires_grad;

    void copy_bytes();
    void restore() const;
  };

  void set_gradient_aside(const at::Tensor& leaf);

  std::vector<Saved> saved_;
  std::unordered_map<const c10::StorageImpl*, std::vector<std::size_t>> by_storage_;
  std::unordered_set<const c10::StorageImpl*> written_;
  std::vector<std::pair<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>, at::Tensor>> gradients_;
  std::unordered_set<const c10::TensorImpl*> set_aside_;
};

}  // namespace apex_hooks
