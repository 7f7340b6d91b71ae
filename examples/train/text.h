// The training data: a file's bytes, each of them a token.
#pragma once

#include <cstdint>
#include <string>

#include <ATen/core/Tensor.h>

#include "parallel/group.h"

namespace train {

class Text {
 public:
  /// Maps `file` into memory; an empty name gives the built-in text. Throws if there is nothing to read.
  explicit Text(const std::string& file = {});

  std::int64_t size() const { return bytes_.numel(); }

  /// The `rows` of a step's batch, as [rows.size, length]. Each begins at a random place that depends only on the seed,
  /// the step and its row, so every layout reads the same batch. The text's end runs on into its start.
  at::Tensor sequences(std::int64_t seed, std::int64_t step, Range rows, std::int64_t length) const;

 private:
  at::Tensor bytes_;
};

}  // namespace train
