#include "model/apex1.h"

#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>
#include <fmt/format.h>
#include <fnmatch.h>

#include "model/ffn.h"

namespace train {
namespace {

/// While it lives, a GPU multiplies in compute_type(). Weights and the residual stream stay float.
class Autocast {
 public:
  explicit Autocast(c10::Device device) : before_(at::autocast::is_autocast_enabled(at::kCUDA)) {
    at::autocast::set_autocast_enabled(at::kCUDA, device.is_cuda());
    at::autocast::set_autocast_dtype(at::kCUDA, compute_type(at::kCUDA));
    at::autocast::set_autocast_cache_enabled(false);  // a pass casts each weight once anyway
  }
  ~Autocast() { at::autocast::set_autocast_enabled(at::kCUDA, before_); }
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;

 private:
  bool before_;
};

}  // namespace

class RmsNorm : public Layer {
 public:
  RmsNorm(const Config& config, const Mesh& mesh)
      : Layer(config, mesh), weight_(register_parameter("weight", at::ones({config.d_model}, mesh.device))) {}

  at::Tensor forward(const at::Tensor& x) const {
    return at::rms_norm(x, weight_.sizes(), weight_, 1e-6).to(compute_type(x.device()));
  }

  Held held() const { return {weight_, {&mesh().replicas, &mesh().tensor}}; }

 private:
  at::Tensor weight_;
};

class Block : public Layer {
 public:
  Block(const Config& config, const Mesh& mesh, std::int64_t layer) : Layer(config, mesh) {
    norm1_ = add<RmsNorm>("norm1");
    if (config.has_latent_attention(layer)) {
      attention_ = add<LatentAttention>("attention");
    } else {
      attention_ = add<WindowedAttention>("attention");
    }
    norm2_ = add<RmsNorm>("norm2");
    if (config.skip_gate.enabled) skip_gate_ = add<SkipGate>("skip_gate");
    if (config.has_experts(layer)) {
      ffn_ = add<MixtureOfExperts>("moe");
    } else {
      ffn_ = add<SwiGlu>("ffn");
    }
  }

  std::pair<at::Tensor, Cache> forward(const at::Tensor& input) const {
    const Autocast autocast(input.device());  // here, so that it also holds when backward recomputes the block
    auto [attended, cache] = attention_->forward(norm1_->forward(input));
    const at::Tensor x = input + attended;
    const at::Tensor tokens = norm2_->forward(x).flatten(0, 1);
    const at::Tensor fed = skip_gate_ ? skip_gate_->forward(tokens, *ffn_) : ffn_->forward(tokens);
    return {x + fed.view_as(x), std::move(cache)};
  }

 private:
  std::shared_ptr<RmsNorm> norm1_, norm2_;
  std::shared_ptr<Attention> attention_;
  std::shared_ptr<SkipGate> skip_gate_;
  std::shared_ptr<Ffn> ffn_;
};

Apex1::Apex1(const Config& config, const Mesh& mesh, std::int64_t seed) : Layer(config, mesh) {
  const Matrix::Options vocabulary = {config.d_model, config.vocab_size, Split::outputs};
  if (mesh.first_stage()) embedding_ = add_matrix("embedding", vocabulary);
  for (auto i = layers().begin; i < layers().end(); ++i) blocks_.push_back(add<Block>(fmt::format("blocks.{}", i), i));
  if (mesh.last_stage()) {
    norm_ = add<RmsNorm>("norm");
    // The head is the embedding, or a copy that a later stage keeps equal to it.
    head_ = embedding_ ? add("head", embedding_) : add_matrix("head", vocabulary);
    for (int i = 0; i < spec_heads(config); ++i) {
      spec_heads_.push_back(add_matrix(fmt::format("spec_heads.{}", i), vocabulary));
    }
  }
  materialize(seed);
}

void Apex1::materialize(std::int64_t seed) {
  for (const auto& item : named_modules("", /*include_self=*/false)) {
    if (const auto* norm = item->get()->as<RmsNorm>()) held_.push_back(norm->held());
    auto* matrix = item->get()->as<Matrix>();
    if (matrix == nullptr || !matrix->parameters().empty()) continue;

    const bool tied = matrix == embedding_.get() || matrix == head_.get();
    matrix->materialize({.name = item.key(),
                         .seed = fmt::format("{} {}", seed, tied ? "embedding" : item.key()),
                         .routed = fnmatch(kRoutedExperts, item.key().c_str(), 0) == 0});
    for (Held& held : matrix->held()) {
      if (tied) held.copies.push_back(&mesh().ends);
      held_.push_back(std::move(held));
    }
  }
}

Outputs Apex1::forward(const at::Tensor& input, bool checkpoint) const {
  Outputs outputs;
  at::Tensor x = embedding_ ? embedding_->look_up(input) : input;
  for (const auto& block : blocks_) {
    if (checkpoint) {
      x = recomputed(x, [block](const at::Tensor& input) { return block->forward(input).first; });
    } else {
      std::tie(x, outputs.caches.emplace_back()) = block->forward(x);
    }
  }
  outputs.hidden_states = x;
  if (!head_) return outputs;

  const Autocast autocast(x.device());
  outputs.hidden_states = norm_->forward(x);
  const at::Tensor last = enter_split(outputs.hidden_states, mesh().tensor);
  outputs.logits = head_->forward(last);
  for (const auto& head : spec_heads_) outputs.spec_logits.push_back(head->forward(last));
  return outputs;
}

Losses Apex1::losses(const Outputs& outputs, const at::Tensor& sequences) const {
  const auto loss = [&](const at::Tensor& logits, std::int64_t ahead) {
    return split_cross_entropy(logits, sequences.narrow(1, ahead, logits.size(1)), words(), mesh().tensor);
  };
  const at::Tensor next_token = loss(outputs.logits, 1);
  at::Tensor objective = next_token;
  std::int64_t ahead = 2;
  for (const at::Tensor& logits : outputs.spec_logits) {
    const double weight = config().multi_token_head.lambda_spec / static_cast<double>(outputs.spec_logits.size());
    objective = objective + weight * loss(logits, ahead++);
  }
  return {next_token, objective};
}

}  // namespace train
