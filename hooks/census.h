// The distinct parameters of a live model.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include <apex_hooks/finding.h>
#include <apex_hooks/model.h>

#include "common/holding.h"

namespace apex_hooks {

struct NamedWeight;

struct Parameter {
  std::string name;
  std::vector<std::string> aliases;
  at::Tensor tensor;
};

/// In the order of registration, each tensor once.
std::vector<Parameter> distinct_parameters(const Model& model);

/// The torch::nn::Module that each is registered in. Null where it is in none, or no shared pointer owns that.
std::vector<std::shared_ptr<const void>> owners_of(const std::vector<Parameter>& parameters, const Model& model);

/// As the tap takes them. They point into `parameters`.
std::vector<NamedWeight> named_weights(const std::vector<Parameter>& parameters);

/// Describes and fingerprints them, in the same order, with bounded extra memory on any device.
std::vector<Holding> holdings_of(const std::vector<Parameter>& parameters);

}  // namespace apex_hooks
