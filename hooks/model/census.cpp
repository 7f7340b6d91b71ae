#include "hooks/census.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "common/names.h"
#include "hooks/fingerprint.h"
#include "hooks/meter.h"
#include "hooks/model/modules.h"
#include "hooks/model/tensors.h"

namespace apex_hooks {
namespace {

using Bytes = std::span<const std::byte>;

bool is_plain_host_memory(const at::Tensor& tensor) {
  return tensor.is_cpu() && storage_of(tensor) && tensor.is_contiguous() && !tensor.is_quantized() &&
         !tensor.is_conj() && !tensor.is_neg();
}

Bytes bytes_of(const at::Tensor& plain) {
  return {static_cast<const std::byte*>(plain.const_data_ptr()), plain.nbytes()};
}

/// Whether `bytes` is `element` over and over: then it equals itself moved along by one element.
bool repeats(Bytes bytes, Bytes element) {
  return std::memcmp(bytes.data(), element.data(), element.size()) == 0 &&
         std::memcmp(bytes.data(), bytes.data() + element.size(), bytes.size() - element.size()) == 0;
}

void read_values(const at::Tensor& tensor, Holding& holding) {
  if (is_plain_host_memory(tensor)) {
    const Bytes bytes = bytes_of(tensor);
    holding.fingerprint = fingerprint_bytes(bytes);
    holding.constant = bytes.empty() || repeats(bytes, bytes.first(tensor.element_size()));
    return;
  }
  Fingerprinter fingerprinter;
  std::vector<std::byte> first;
  holding.constant = true;
  holding.bytes = 0;
  for_each_chunk(tensor, [&](const at::Tensor& chunk) {
    const at::Tensor host = chunk.resolve_conj().resolve_neg().contiguous().cpu();
    const Bytes bytes = bytes_of(host);
    if (bytes.empty()) return;
    if (first.empty()) first.assign(bytes.begin(), bytes.begin() + host.element_size());
    fingerprinter.add(bytes);
    holding.constant = holding.constant && bytes.size() >= first.size() && repeats(bytes, first);
    holding.bytes += std::ssize(bytes);
  });
  holding.fingerprint = fingerprinter.value();
}

bool matches(const std::string& glob, const Parameter& parameter) {
  return glob_matches(glob, parameter.name) ||
         std::ranges::any_of(parameter.aliases, [&](const std::string& alias) { return glob_matches(glob, alias); });
}

Finding matches_nothing(const std::string& glob, const std::vector<Parameter>& parameters) {
  std::vector<std::string> names;
  names.reserve(parameters.size());
  for (const Parameter& parameter : parameters) names.push_back(parameter.name);
  return {.what = fmt::format("experts(\"{}\") matches no parameter", glob),
          .got = names.empty() ? "a model without parameters"
                               : fmt::format("names such as {}", fmt::join(nearest_names(glob, names), ", ")),
          .fix = "write a glob that matches whole names; * also crosses dots"};
}

}  // namespace

Model::Part::Part(std::string name, const torch::nn::Module* module) : name_(std::move(name)), target_(module) {
  if (!module) throw CheckError(fmt::format("the module{} is null", name_.empty() ? "" : " \"" + name_ + '"'));
}

Model::Model(const torch::nn::Module& module) : Model({Part("", module)}) {}
Model::Model(const torch::jit::Module& module) : Model({Part("", module)}) {}
Model::Model(std::initializer_list<Part> parts) : Model(std::vector<Part>(parts)) {}

Model::Model(std::vector<Part> parts) : parts_(std::move(parts)) {
  std::unordered_set<std::string_view> names(parts_.size());
  for (const Part& part : parts_) {
    if (!names.insert(part.name()).second) {
      throw CheckError(fmt::format("two parts of the model are named \"{}\"; give each its own name", part.name()));
    }
  }
}

Model& Model::experts(std::string glob, std::int64_t active, std::int64_t of) {
  if (active < 1 || active > of) {
    throw CheckError(Finding{.what = fmt::format("experts(\"{}\") has an impossible number of active experts", glob),
                             .expected = "1 <= active <= of",
                             .got = fmt::format("{} active of {}", active, of),
                             .fix = "give the experts that a token uses, then all routed experts: (glob, 2, 8)"});
  }
  routed_experts_.push_back({std::move(glob), active, of});
  return *this;
}

Model& Model::optimizer(const torch::optim::Optimizer& optimizer) {
  optimizers_.push_back(&optimizer);
  return *this;
}

std::vector<Parameter> distinct_parameters(const Model& model) {
  std::vector<Parameter> parameters;
  std::unordered_map<Elements, std::size_t, Elements::Hash> index;
  for_each_tensor(model, [&](std::string name, const at::Tensor& tensor, Role role) {
    if (role != Role::parameter) return;
    const auto [entry, is_new] = index.try_emplace(Elements(tensor), parameters.size());
    if (is_new) return parameters.push_back({std::move(name), {}, tensor});
    Parameter& parameter = parameters[entry->second];
    if (tensor.requires_grad() && !parameter.tensor.requires_grad()) {  // the elements train under this name
      parameter.tensor = tensor;
      std::swap(parameter.name, name);
    }
    parameter.aliases.push_back(std::move(name));
  });
  return parameters;
}

std::vector<NamedWeight> named_weights(const std::vector<Parameter>& parameters) {
  std::vector<NamedWeight> weights;
  weights.reserve(parameters.size());
  for (const Parameter& parameter : parameters) weights.push_back({parameter.name, &parameter.tensor});
  return weights;
}

std::vector<Holding> holdings_of(const std::vector<Parameter>& parameters) {
  std::vector<Holding> holdings;
  holdings.reserve(parameters.size());
  for (const auto& [name, aliases, tensor] : parameters) {
    holdings.push_back({.name = name,
                        .aliases = aliases,
                        .shape = tensor.sizes().vec(),
                        .dtype = dtype_name(tensor.scalar_type()),
                        .elements = tensor.numel(),
                        .bytes = tensor.numel() * tensor.element_size(),
                        .trainable = tensor.requires_grad()});
    if (has_values(tensor)) read_values(tensor, holdings.back());
  }
  return holdings;
}

ParameterCounts count_parameters(const Model& model) {
  const std::vector<Parameter> parameters = distinct_parameters(model);
  ParameterCounts counts;
  for (const Parameter& parameter : parameters) {
    if (__builtin_add_overflow(counts.total, parameter.tensor.numel(), &counts.total)) {
      throw CheckError("the model has more than 2^63 parameters");
    }
    if (parameter.tensor.requires_grad()) counts.trainable += parameter.tensor.numel();
  }
  std::vector<bool> routed(parameters.size());  // a parameter belongs to the first glob that matches it
  for (const RoutedExperts& experts : model.routed_experts()) {
    std::int64_t elements = 0;
    bool matched = false;
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      if (!matches(experts.glob, parameters[i])) continue;
      if (!routed[i]) elements += parameters[i].tensor.numel();
      routed[i] = matched = true;
    }
    if (!matched) throw CheckError(matches_nothing(experts.glob, parameters));
    counts.idle += experts.idle_part(elements);
  }
  counts.active = counts.total - counts.idle;
  return counts;
}

}  // namespace apex_hooks
