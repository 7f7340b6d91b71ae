#include "parallel/pipeline.h"

#include <vector>

#include <ATen/ATen.h>

namespace train {
namespace {

/// What backward needs of a micro-batch's forward pass.
struct InFlight {
  at::Tensor input;
  at::Tensor result;  // the objective on the last stage, hidden states on the others
};

void backward(const InFlight& pass, const Mesh& mesh) {
  const Group& stages = mesh.pipeline;
  at::Tensor gradient;
  if (!mesh.last_stage()) gradient = stages.receive(pass.result.sizes(), pass.result.options(), stages.rank() + 1);
  pass.result.backward(gradient);
  if (!mesh.first_stage()) stages.send(pass.input.grad(), stages.rank() - 1);
}

}  // namespace

StagePass::StagePass(const Apex1& model, const at::Tensor& tokens, bool checkpoint) : input(tokens) {
  const Mesh& mesh = model.mesh();
  const Group& stages = mesh.pipeline;
  if (!mesh.first_stage()) {
    const Sizes sizes = {tokens.size(0), tokens.size(1), model.config().d_model};
    input = stages.receive(sizes, tokens.options().dtype(at::kFloat), stages.rank() - 1).requires_grad_();
  }
  outputs = model.forward(input, checkpoint);
  if (!mesh.last_stage()) stages.send(outputs.hidden_states, stages.rank() + 1);
}

at::Tensor forward_and_backward(const Apex1& model, const at::Tensor& sequences, const Settings& settings) {
  const Mesh& mesh = model.mesh();
  // Each token has its weight in the whole job's mean, so gradients are simply summed, however the batch is cut up.
  const double per_token = 1.0 / static_cast<double>(settings.batch * settings.seq_len);
  at::Tensor loss = at::zeros({}, mesh.device);

  for (const at::Tensor& round : sequences.tensor_split(settings.accumulate)) {
    // GPipe's schedule: all the forward passes, then all the backward ones.
    std::vector<InFlight> in_flight;
    for (const at::Tensor& micro_batch : round.tensor_split(settings.micro_batches)) {
      const StagePass pass(model, micro_batch.narrow(1, 0, settings.seq_len), settings.checkpoint);
      at::Tensor result = pass.outputs.hidden_states;
      if (mesh.last_stage()) {
        const Losses losses = model.losses(pass.outputs, micro_batch);
        loss += losses.next_token.detach();
        result = losses.objective * per_token;
      }
      in_flight.push_back({pass.input, result});
    }
    for (; !in_flight.empty(); in_flight.pop_back()) backward(in_flight.back(), mesh);
  }
  return loss;
}

}  // namespace train
