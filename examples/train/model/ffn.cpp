#include "model/ffn.h"

#include <algorithm>
#include <cmath>

#include <ATen/ATen.h>
#include <fmt/format.h>

namespace train {
namespace {

/// The bias that puts a gate half way between its threshold and 1.
double open_gate_bias(double threshold) {
  const double gate = std::clamp((1 + threshold) / 2, 0.5, 0.9999);
  return std::log(gate / (1 - gate));
}

}  // namespace

SwiGlu::SwiGlu(const Config& config, const Mesh& mesh)
    : Ffn(config, mesh),
      gate_(add_matrix("gate", {config.d_model, config.d_ffn, Split::outputs})),
      up_(add_matrix("up", {config.d_model, config.d_ffn, Split::outputs})),
      down_(add_matrix("down", {config.d_ffn, config.d_model, Split::inputs})) {}

at::Tensor SwiGlu::forward(const at::Tensor& x) const {
  return leave_split(term(enter_split(x, mesh().tensor)), mesh().tensor);
}

at::Tensor SwiGlu::term(const at::Tensor& x) const {
  const at::Tensor gate = at::silu(gate_->forward(x));
  return down_->forward(gate * up_->forward(x));
}

MixtureOfExperts::MixtureOfExperts(const Config& config, const Mesh& mesh)
    : Ffn(config, mesh), router_(add_matrix("router", {config.d_model, config.moe.n_experts})) {
  const Range held = mesh.expert.part_of(config.moe.n_experts);
  for (auto i = held.begin; i < held.end(); ++i) experts_.push_back(add<SwiGlu>(fmt::format("experts.{}", i)));
  for (int i = 0; i < config.moe.n_shared; ++i) shared_.push_back(add<SwiGlu>(fmt::format("shared.{}", i)));
}

at::Tensor MixtureOfExperts::forward(const at::Tensor& x) const {
  const auto [weights, choices] = router_->forward(x).softmax(1, at::kFloat).topk(config().moe.n_active);

  const at::Tensor input = enter_split(x, mesh().tensor);
  const at::Tensor routed = run_experts(input, choices);
  at::Tensor sum =
      (routed * enter_split(weights, mesh().tensor).to(x.dtype()).unsqueeze(2)).sum(1, false, routed.scalar_type());
  for (const auto& expert : shared_) sum = sum + expert->term(input);
  return leave_split(sum, mesh().tensor);
}

at::Tensor MixtureOfExperts::run_experts(const at::Tensor& x, const at::Tensor& choices) const {
  const at::Tensor chosen = choices.flatten();
  const at::Tensor order = chosen.argsort(/*stable=*/true, 0);
  const at::Tensor counts = chosen.new_zeros({config().moe.n_experts}).scatter_add_(0, chosen, at::ones_like(chosen));

  // The host waits for the device here, as it must know each expert's rows to launch its matmuls. An expert without
  // tokens still runs, on no rows, so that all ranks make the same collective calls and every weight has a gradient.
  const Dispatch dispatch(counts.cpu(), mesh().expert);
  std::vector<at::Tensor> rows = dispatch.send(x.index_select(0, order.floor_divide(choices.size(1))));
  for (std::size_t i = 0; i < experts_.size(); ++i) rows[i] = experts_[i]->term(rows[i]);
  return dispatch.collect(rows).index_select(0, order.argsort()).unflatten(0, choices.sizes());
}

// With no weight on its hidden layer yet, the gate starts open for every token.
SkipGate::SkipGate(const Config& config, const Mesh& mesh)
    : Layer(config, mesh),
      hidden_(add_matrix("hidden", {.inputs = config.d_model, .outputs = config.skip_gate.hidden_dim, .bias = 0})),
      out_(add_matrix("out", {.inputs = config.skip_gate.hidden_dim,
                              .outputs = 1,
                              .deviation = 0,
                              .bias = open_gate_bias(config.skip_gate.threshold)})) {}

at::Tensor SkipGate::forward(const at::Tensor& x, const Ffn& ffn) const {
  const at::Tensor gate = out_->forward(at::silu(hidden_->forward(x))).to(at::kFloat).sigmoid();
  // The host waits for the device here too, for the number of rows.
  const at::Tensor kept = gate.squeeze(1).lt(config().skip_gate.threshold).logical_not().nonzero().squeeze(1);
  const at::Tensor result = ffn.forward(x.index_select(0, kept));
  return result.new_zeros(x.sizes()).index_copy_(0, kept, result) * gate;
}

}  // namespace train
