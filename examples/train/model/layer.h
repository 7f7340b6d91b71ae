// What the model's modules are made of.
#pragma once

#include <memory>
#include <string>
#include <utility>

#include <torch/nn/module.h>

#include "parallel/matrix.h"
#include "settings.h"

namespace train {

/// A module that knows the model's sizes and the job's ranks.
class Layer : public torch::nn::Module {
 public:
  Layer(const Config& config, const Mesh& mesh) : config_(config), mesh_(mesh) {}

  const Config& config() const { return config_; }
  const Mesh& mesh() const { return mesh_; }

 protected:
  /// Registers a new submodule. Dots in `name` nest it: "experts.3" is the child "3" of "experts".
  template <class Kind, class... Arguments>
  std::shared_ptr<Kind> add(const std::string& name, Arguments... arguments) {
    return add(name, std::make_shared<Kind>(config_, mesh_, arguments...));
  }

  std::shared_ptr<Matrix> add_matrix(const std::string& name, const Matrix::Options& options) {
    return add(name, std::make_shared<Matrix>(mesh_, options));
  }

  template <class Kind>
  std::shared_ptr<Kind> add(const std::string& name, std::shared_ptr<Kind> module) {
    const std::size_t dot = name.find('.');
    if (dot == std::string::npos) return register_module(name, std::move(module));
    const std::string list = name.substr(0, dot);
    if (!named_children().contains(list)) register_module(list, std::make_shared<Module>());
    return named_children()[list]->register_module(name.substr(dot + 1), std::move(module));
  }

 private:
  const Config& config_;
  const Mesh& mesh_;
};

}  // namespace train
