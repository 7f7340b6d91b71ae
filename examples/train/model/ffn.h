// The second half of a block: a dense FFN or a mixture of experts, and the gate that lets a token skip it.
// All of them take [tokens, d_model]. Tensor-parallel ranks each take a part of the FFN width.
#pragma once

#include <memory>
#include <vector>

#include "model/layer.h"

namespace train {

class Ffn : public Layer {
 public:
  using Layer::Layer;
  virtual at::Tensor forward(const at::Tensor& x) const = 0;
};

class SwiGlu : public Ffn {
 public:
  SwiGlu(const Config& config, const Mesh& mesh);
  at::Tensor forward(const at::Tensor& x) const override;

  /// This tensor-parallel rank's term of the result.
  at::Tensor term(const at::Tensor& x) const;

 private:
  std::shared_ptr<Matrix> gate_, up_, down_;
};

class MixtureOfExperts : public Ffn {
 public:
  MixtureOfExperts(const Config& config, const Mesh& mesh);
  at::Tensor forward(const at::Tensor& x) const override;

 private:
  /// Row i of `x` through each of the experts choices[i], as [tokens, n_active, d_model].
  at::Tensor run_experts(const at::Tensor& x, const at::Tensor& choices) const;

  std::shared_ptr<Matrix> router_;
  std::vector<std::shared_ptr<SwiGlu>> experts_;  // those that this rank holds
  std::vector<std::shared_ptr<SwiGlu>> shared_;
};

class SkipGate : public Layer {
 public:
  SkipGate(const Config& config, const Mesh& mesh);

  /// `ffn` of x, scaled by the gate. Tokens whose gate is below the threshold are not given to it, and get zeros.
  at::Tensor forward(const at::Tensor& x, const Ffn& ffn) const;

 private:
  std::shared_ptr<Matrix> hidden_, out_;
};

}  // namespace train
