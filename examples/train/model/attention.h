// APEX-1's two kinds of causal self-attention. Tensor-parallel ranks each take some of the heads.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "model/layer.h"

namespace train {

/// What decoding would keep of a layer: K and V, or the latent and the rotary key.
using Cache = std::vector<at::Tensor>;

class Attention : public Layer {
 public:
  using Layer::Layer;

  /// From [batch, seq, d_model] to the same.
  virtual std::pair<at::Tensor, Cache> forward(const at::Tensor& x) const = 0;
};

/// Grouped-query attention over the last `local_window` tokens.
class WindowedAttention : public Attention {
 public:
  WindowedAttention(const Config& config, const Mesh& mesh);
  std::pair<at::Tensor, Cache> forward(const at::Tensor& x) const override;

 private:
  std::shared_ptr<Matrix> query_, key_, value_, out_;
};

/// Attention over the whole sequence, with keys and values made from one narrow latent for each token.
class LatentAttention : public Attention {
 public:
  LatentAttention(const Config& config, const Mesh& mesh);
  std::pair<at::Tensor, Cache> forward(const at::Tensor& x) const override;

 private:
  std::shared_ptr<Matrix> down_query_, down_kv_, query_, key_, value_, query_rotary_, key_rotary_, out_;
};

}  // namespace train
