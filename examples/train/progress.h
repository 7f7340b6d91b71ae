// The job's own record of its loss, which does not depend on the hooks.
#pragma once

#include <cstdint>
#include <fstream>
#include <vector>

#include <ATen/core/Tensor.h>

#include "parallel/mesh.h"
#include "settings.h"

namespace train {

class Progress {
 public:
  /// Throws, on rank 0, if the file for --losses cannot be written.
  Progress(const Settings& settings, const Mesh& mesh);

  /// Collective. `loss_sum` is over this rank's tokens. The losses stay on the device for most steps, and every tenth
  /// step reports them.
  void add(std::int64_t step, const at::Tensor& loss_sum);

  /// Prints the first and the last loss. Throws if the file could not take them all.
  void finish();

 private:
  const Settings& settings_;
  const Mesh& mesh_;
  std::ofstream file_;
  std::vector<at::Tensor> pending_;
  float first_ = 0;
  float last_ = 0;
};

}  // namespace train
