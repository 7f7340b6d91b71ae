// AdamW over parameters that have copies on other ranks, with the gradients reduced in buckets and then clipped.
#pragma once

#include <cstdint>
#include <vector>

#include <torch/optim/adamw.h>

#include "parallel/matrix.h"
#include "parallel/mesh.h"

namespace train {

/// Rises to `peak` over the first steps, then falls as 1/sqrt(step). A longer run starts as a shorter one does.
double learning_rate(double peak, std::int64_t step);

class Optimizer {
 public:
  /// Gives every parameter a gradient of zeros, which lies in a bucket.
  Optimizer(const std::vector<Held>& parameters, const Mesh& mesh);

  /// Collective. Applies the gradients, and sets them to zero again.
  void step(double lr);

  const torch::optim::AdamW& adamw() const { return adamw_; }

 private:
  /// Gradients that are reduced over the same groups, end to end, so that one call reduces them without a copy.
  struct Bucket {
    std::vector<const Group*> copies;
    std::vector<at::Tensor> parameters = {};
    std::int64_t elements = 0;
    at::Tensor gradients = {};
  };

  void reduce_gradients() const;
  void clip_gradients() const;

  const Mesh& mesh_;
  std::vector<Bucket> buckets_;
  torch::optim::AdamW adamw_;
};

}  // namespace train
