// Operators with a gradient that the model needs in order to run on many ranks, or in little memory. In a group of one
// rank, those that take a group communicate nothing.
#pragma once

#include <functional>
#include <vector>

#include <ATen/core/Tensor.h>

#include "parallel/group.h"

namespace train {

using Map = std::function<at::Tensor(const at::Tensor&)>;

/// `forward(x)`, whose gradient with respect to x is given by `backward`. Both run without gradients.
at::Tensor with_gradient(const at::Tensor& x, const Map& forward, const Map& backward);

/// `block(x)`, keeping nothing but x: backward runs `block` again.
at::Tensor recomputed(const at::Tensor& x, const Map& block);

/// Tensor parallelism: every rank has the same x, and each now does a part of the work on it.
at::Tensor enter_split(const at::Tensor& x, const Group& tensor);

/// The sum of the parts, with which every rank goes on alike.
at::Tensor leave_split(const at::Tensor& part, const Group& tensor);

/// For an id, its place within `range`, or any valid place if it is outside; and whether it is inside.
std::pair<at::Tensor, at::Tensor> locate(const at::Tensor& ids, Range range);

/// The sum of the tokens' losses, where `logits` holds the `words` of the vocabulary that are this rank's.
at::Tensor split_cross_entropy(const at::Tensor& logits, const at::Tensor& targets, Range words, const Group& tensor);

/// Expert parallelism: takes tokens to the ranks that hold their experts, and brings the results back.
class Dispatch {
 public:
  /// Collective. `counts`, on the host, holds how many of this rank's rows go to each expert of the whole layer.
  Dispatch(const at::Tensor& counts, const Group& expert);

  /// From this rank's rows, sorted by expert, to the input of each expert that it holds.
  std::vector<at::Tensor> send(const at::Tensor& rows) const;

  /// The way back.
  at::Tensor collect(const std::vector<at::Tensor>& outputs) const;

 private:
  const Group& group_;
  Sizes sent_;           // rows, by rank
  Sizes received_;       // rows, by rank
  at::Tensor arriving_;  // rows, by [rank, expert held here]
};

}  // namespace train
