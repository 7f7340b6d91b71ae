// Runs the model's stages in turn. A job without --pp is a pipeline of one stage.
#pragma once

#include <ATen/core/Tensor.h>

#include "model/apex1.h"
#include "settings.h"

namespace train {

/// This stage's forward pass over `tokens`: it takes its input from the stage before and hands its output on.
struct StagePass {
  StagePass(const Apex1& model, const at::Tensor& tokens, bool checkpoint);

  at::Tensor input;
  Outputs outputs;
};

/// Adds the gradients of this replica's `sequences` to those of the model. Returns the sum of their next-token losses
/// on the last stage, and 0 on the others.
at::Tensor forward_and_backward(const Apex1& model, const at::Tensor& sequences, const Settings& settings);

}  // namespace train
