// APEX-1: a decoder with windowed and latent attention, mixtures of experts, skip gates and multi-token heads.
// A rank builds the layers of its pipeline stage, and holds its own part of each.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "model/attention.h"
#include "model/layer.h"

namespace train {

/// The names of the routed experts' parameters.
inline constexpr const char* kRoutedExperts = "*.experts.*";

/// Only the last stage has logits. They cover this tensor-parallel rank's words().
struct Outputs {
  at::Tensor hidden_states;
  at::Tensor logits;
  std::vector<at::Tensor> spec_logits;  ///< number k predicts the token k + 2 places on
  std::vector<Cache> caches;            ///< of this stage's layers
};

/// Sums over tokens.
struct Losses {
  at::Tensor next_token;
  at::Tensor objective;  ///< the same, plus the multi-token heads' mean times lambda_spec
};

class Block;
class RmsNorm;

class Apex1 : public Layer {
 public:
  Apex1(const Config& config, const Mesh& mesh, std::int64_t seed);

  /// `input` is token ids on the first stage, and the hidden states of the stage before on the others.
  /// With `checkpoint`, backward recomputes each block, and no caches are returned.
  Outputs forward(const at::Tensor& input, bool checkpoint) const;

  /// `sequences` holds the tokens that were fed in and then look_ahead() more.
  Losses losses(const Outputs& outputs, const at::Tensor& sequences) const;
  std::int64_t look_ahead() const { return 1 + spec_heads(config()); }

  Range layers() const { return mesh().pipeline.part_of(config().n_layers); }
  Range words() const { return mesh().tensor.part_of(config().vocab_size); }

  /// This rank's parameters, each once.
  const std::vector<Held>& held() const { return held_; }

 private:
  void materialize(std::int64_t seed);

  std::shared_ptr<Matrix> embedding_;
  std::vector<std::shared_ptr<Block>> blocks_;
  std::shared_ptr<RmsNorm> norm_;
  std::shared_ptr<Matrix> head_;
  std::vector<std::shared_ptr<Matrix>> spec_heads_;
  std::vector<Held> held_;
};

}  // namespace train
