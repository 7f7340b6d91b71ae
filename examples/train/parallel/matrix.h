// A weight matrix, of which a rank holds only its own part. Every large parameter of the model is one.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <torch/nn/module.h>

#include "parallel/mesh.h"
#include "parallel/operators.h"

namespace train {

/// Which side of a matrix the tensor-parallel ranks divide among them.
enum class Split { none, outputs, inputs };

/// Where a matrix stands in the model.
struct Place {
  std::string name;
  std::string seed;     ///< matrices with one seed start equal
  bool routed = false;  ///< in a routed expert, which the other ranks along the expert axis do not have
};

/// A parameter on this rank, and the groups across which it has copies that must stay identical.
struct Held {
  at::Tensor parameter;
  std::vector<const Group*> copies;
};

class Matrix : public torch::nn::Module {
 public:
  struct Options {
    std::int64_t inputs = 0;
    std::int64_t outputs = 0;
    Split split = Split::none;
    double deviation = 0.02;          ///< of the first weights
    std::optional<double> bias = {};  ///< the first value of the bias, if there is one
  };

  /// It has no weights until materialize().
  Matrix(const Mesh& mesh, const Options& options) : mesh_(mesh), options_(options) {}

  /// Draws this rank's part of the weights, which is the same part of those that a job of one rank draws.
  void materialize(const Place& place);

  /// With Split::outputs, this rank's part of the result; with Split::inputs, its term of a sum.
  at::Tensor forward(const at::Tensor& x) const;

  /// Rows by number, as an embedding, for a matrix with Split::outputs. Every tensor-parallel rank gets all of them.
  at::Tensor look_up(const at::Tensor& ids) const;

  std::vector<Held> held() const;

 private:
  const Group& replicas() const { return place_.routed ? mesh_.data : mesh_.replicas; }
  bool sharded() const { return mesh_.fsdp && replicas().size() > 1; }
  at::Tensor with_weight(const Map& use) const;

  const Mesh& mesh_;
  Options options_;
  Place place_;
  std::int64_t rows_ = 0;  // of the tensor-parallel part, before FSDP shards it
  at::Tensor weight_;
  at::Tensor bias_;
};

/// What matrices multiply in.
inline at::ScalarType compute_type(c10::Device device) { return device.is_cuda() ? at::kBFloat16 : at::kFloat; }

}  // namespace train
