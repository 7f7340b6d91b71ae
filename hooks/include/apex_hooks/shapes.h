// Checking the shapes that the live model really produces.
//
//   apex_hooks::verify_shapes(*model, {{"vocab", 1000}}, [&](apex_hooks::ShapeCheck& check) {
//     check.expect("tokens", tokens, "batch seq");  // a new name binds to the first size it meets
//     check.expect("logits", model->forward(tokens), "batch seq vocab");
//   });
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include <apex_hooks/finding.h>
#include <apex_hooks/model.h>

namespace apex_hooks {

using Dims = std::map<std::string, std::int64_t>;

/// The sizes of each tensor that a probe showed, by name. Those of a list are "name[0]", "name[1]", ...
using Shapes = std::map<std::string, std::vector<std::int64_t>>;

/// What a tensor must be besides its shape.
struct TensorKind {
  std::optional<at::ScalarType> dtype = {};
  std::optional<at::Device> device = {};  ///< without an index, any device of that type
};

/// What a decoder returned for `tokens`, a [batch, seq] tensor. Leave out what this rank does not produce.
struct DecoderOutputs {
  at::Tensor tokens = {};
  at::Tensor logits = {};
  at::Tensor hidden_states = {};
  std::vector<at::Tensor> spec_logits = {};
  std::vector<std::vector<at::Tensor>> caches = {};  ///< by layer: K and V, or the latent and the rotary key
  std::int64_t first_layer = 0;                      ///< the layer of caches[0], on a later pipeline stage
};

/// Collects every mismatch, so that they are reported together.
class ShapeCheck {
 public:
  class State;
  explicit ShapeCheck(State& state) : state_(&state) {}

  void expect(const std::string& name, const at::Tensor& tensor, std::string_view pattern, TensorKind kind = {});
  void expect(const std::string& name, const std::vector<at::Tensor>& tensors, std::string_view pattern,
              TensorKind kind = {});

  /// Checks them against `--apex-model-config`, with no patterns to write.
  void expect(const DecoderOutputs& outputs);

 private:
  State* state_;
};

using Probe = std::function<void(ShapeCheck&)>;

/// Runs `probe` on the live model and leaves no trace of it. Throws CheckError if anything is wrong.
Shapes verify_shapes(const Model& model, const Dims& dims, const Probe& probe);

}  // namespace apex_hooks
