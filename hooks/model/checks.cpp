#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include <ATen/ops/zeros.h>
#include <fmt/format.h>

#include "hooks/model/listing.h"
#include "hooks/model/modules.h"
#include "hooks/model/tensors.h"
#include "hooks/model_checks.h"
#include "hooks/release.h"

namespace apex_hooks {
namespace {

/// Adds `finding` with "{}" in its `what` replaced by the number of parameters, unless there are none.
void report(Findings& findings, const Listing& parameters, Finding finding) {
  if (parameters.count() == 0) return;
  finding.what = fmt::format(fmt::runtime(finding.what), plural(parameters.count(), "parameter"));
  finding.got = parameters.text();
  findings.push_back(std::move(finding));
}

/// 8-bit floats have few operators of their own.
at::Tensor computable(const at::Tensor& chunk) { return chunk.element_size() == 1 ? chunk.to(at::kFloat) : chunk; }

bool can_be_nonfinite(const at::Tensor& tensor) {
  return (tensor.is_floating_point() || tensor.is_complex()) && !is_float4(tensor.scalar_type()) && has_values(tensor);
}

/// The parameters whose sum is not finite, found with one wait for each device. A sum can also merely overflow.
std::vector<const Parameter*> with_nonfinite_sums(const std::vector<Parameter>& parameters) {
  std::unordered_map<at::Device, at::Tensor> sums;
  for (std::int64_t i = 0; const Parameter& parameter : parameters) {
    const std::int64_t slot = i++;
    if (!can_be_nonfinite(parameter.tensor)) continue;
    at::Tensor& on_device = sums[parameter.tensor.device()];
    if (!on_device.defined()) {
      on_device = at::zeros({std::ssize(parameters)}, at::device(parameter.tensor.device()).dtype(at::kFloat));
    }
    for_each_chunk(parameter.tensor, [&](const at::Tensor& chunk) {
      const at::Tensor sum = computable(chunk).sum();
      on_device.select(0, slot).add_(sum.is_complex() ? sum.abs() : sum);
    });
  }
  std::vector<const Parameter*> found;
  for (const auto& [device, on_device] : sums) {
    const at::Tensor host = on_device.cpu();
    const auto* values = host.const_data_ptr<float>();
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      if (!std::isfinite(values[i])) found.push_back(&parameters[i]);
    }
  }
  std::ranges::sort(found);
  return found;
}

struct Nonfinite {
  std::int64_t nans;
  std::int64_t infinities;
  std::int64_t negative_infinities;
};

Nonfinite count_nonfinite(const at::Tensor& tensor) {
  const at::Tensor counts = at::zeros({3}, at::device(tensor.device()).dtype(at::kLong));
  for_each_chunk(tensor, [&](const at::Tensor& chunk) {
    const at::Tensor values = computable(chunk);
    counts[0].add_(values.isnan().count_nonzero());
    counts[1].add_(values.isinf().count_nonzero());
    if (!values.is_complex()) counts[2].add_(values.isneginf().count_nonzero());
  });
  const at::Tensor host = counts.cpu();
  const auto* values = host.const_data_ptr<std::int64_t>();
  return {values[0], values[1], values[2]};
}

/// Each bias, with the weight matrix of the same module: one operator takes both.
std::vector<std::pair<const Parameter*, const Parameter*>> weights_with_biases(
    const std::vector<Parameter>& parameters) {
  std::unordered_map<std::string_view, const Parameter*> matrices;
  for (const Parameter& parameter : parameters) {
    if (parameter.tensor.dim() >= 2 && parameter.tensor.numel() > 0) matrices[parameter.name] = &parameter;
  }
  std::vector<std::pair<const Parameter*, const Parameter*>> pairs;
  constexpr std::string_view kBias = "bias";
  for (const Parameter& bias : parameters) {
    if (!bias.name.ends_with(kBias) || bias.tensor.dim() == 0 || bias.tensor.numel() == 0) continue;
    const auto weight = matrices.find(bias.name.substr(0, bias.name.size() - kBias.size()) + "weight");
    if (weight != matrices.end()) pairs.emplace_back(weight->second, &bias);
  }
  return pairs;
}

bool trains_in_floating_point(const at::Tensor& tensor) {
  return tensor.requires_grad() && tensor.is_floating_point() && tensor.numel() > 0;
}

/// The type of most trainable matrices. Vectors decide only in a model without matrices: norms outnumber convolutions.
at::ScalarType usual_dtype(const std::vector<Parameter>& parameters) {
  std::map<at::ScalarType, std::tuple<std::int64_t, std::int64_t>> votes;  // matrices, then elements
  for (const Parameter& parameter : parameters) {
    if (!trains_in_floating_point(parameter.tensor)) continue;
    auto& [matrices, elements] = votes[parameter.tensor.scalar_type()];
    matrices += parameter.tensor.dim() >= 2 ? 1 : 0;
    elements += parameter.tensor.numel();
  }
  if (votes.empty()) return at::kFloat;
  return std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; })->first;
}

}  // namespace

Findings find_nonfinite_weights(const std::vector<Parameter>& parameters) {
  Listing broken;
  Listing masks;
  for (const Parameter* parameter : with_nonfinite_sums(parameters)) {
    const auto [nans, infinities, negative_infinities] = count_nonfinite(parameter->tensor);
    if (nans + infinities == 0) continue;
    const bool is_mask = !parameter->tensor.requires_grad() && nans == 0 && infinities == negative_infinities;
    (is_mask ? masks : broken)
        .add(fmt::format("{} ({} NaN and {} Inf of {})", parameter->name, with_commas(nans), with_commas(infinities),
                         with_commas(parameter->tensor.numel())));
  }
  Findings findings;
  report(findings, broken,
         {.what = "NaN or Inf in {}",
          .expected = "finite values",
          .fix = "initialise them (torch::empty does not), or load a checkpoint from before the run diverged"});
  report(findings, masks,
         {.status = Status::warn,
          .what = "-Inf in {} that will not train",
          .fix = "if they are masks, register them as buffers, so that they are not counted as parameters"});
  return findings;
}

Findings find_stray_devices(const std::vector<Parameter>& parameters) {
  Listing meta;
  Listing host;
  const Parameter* real = nullptr;  // on an accelerator, if any is
  for (const Parameter& parameter : parameters) {
    const at::Tensor& tensor = parameter.tensor;
    if (tensor.numel() == 0) continue;
    if (tensor.is_meta()) meta.add(parameter.name);
    if (tensor.is_cpu() && tensor.dim() > 0) host.add(parameter.name);  // a host scalar mixes with any device
    if (!tensor.is_meta() && (!real || (real->tensor.is_cpu() && !tensor.is_cpu()))) real = &parameter;
  }
  if (!real) return {};
  // Without its index, which differs from rank to rank.
  const std::string expected =
      fmt::format("on {}, like {}", c10::DeviceTypeName(real->tensor.device().type(), true), real->name);

  Listing parted;
  for (const auto& [weight, bias] : weights_with_biases(parameters)) {
    if (weight->tensor.device() == bias->tensor.device() || weight->tensor.is_meta() || bias->tensor.is_meta())
      continue;
    parted.add(fmt::format("{} on {} but {} on {}", bias->name, bias->tensor.device().str(), weight->name,
                           weight->tensor.device().str()));
  }
  Findings findings;
  report(findings, meta,
         {.what = "{} left on the meta device, without values",
          .expected = expected,
          .fix = "create or load them on the real device, or leave out the modules that this rank does not run"});
  report(findings, parted,
         {.what = "{} on another device than the weight of the same layer",
          .fix = "move the whole layer with to(device)"});
  if (!real->tensor.is_cpu() && parted.count() == 0) {
    report(findings, host,
           {.status = Status::warn,
            .what = "{} on the cpu, in a model on an accelerator",
            .expected = expected,
            .fix = "unless they are offloaded on purpose, call to(device) after the last module is registered"});
  }
  return findings;
}

Findings find_stray_dtypes(const std::vector<Parameter>& parameters) {
  Listing clashing;  // autocast reconciles any two floating-point types but float64
  for (const auto& [weight, bias] : weights_with_biases(parameters)) {
    const at::ScalarType of_weight = weight->tensor.scalar_type();
    const at::ScalarType of_bias = bias->tensor.scalar_type();
    if (!weight->tensor.is_floating_point() || (of_weight == at::kDouble) == (of_bias == at::kDouble)) continue;
    clashing.add(
        fmt::format("{} is {} but {} is {}", bias->name, dtype_name(of_bias), weight->name, dtype_name(of_weight)));
  }
  Findings findings;
  report(findings, clashing,
         {.what = "{} of another dtype than the weight of the same layer",
          .fix = "convert the whole layer with to(dtype)"});
  if (!findings.empty()) return findings;

  const at::ScalarType usual = usual_dtype(parameters);
  Listing stray;
  for (const auto& [name, aliases, tensor] : parameters) {
    if (!trains_in_floating_point(tensor) || tensor.scalar_type() == usual) continue;
    const bool is_wide_norm = tensor.scalar_type() == at::kFloat && usual != at::kDouble && tensor.dim() < 2;
    if (!is_wide_norm) stray.add(fmt::format("{} ({})", name, dtype_name(tensor.scalar_type())));
  }
  report(findings, stray,
         {.status = Status::warn,
          .what = "{} of another dtype than the rest of the model",
          .expected = dtype_name(usual),
          .fix = "unless that is meant, call to(dtype) after the last module is registered"});
  return findings;
}

Findings find_unoptimized_weights(const Model& model, const std::vector<Parameter>& parameters) {
  if (model.optimizers().empty()) return {};
  std::unordered_set<Elements, Elements::Hash> in_model;
  for (const Parameter& parameter : parameters) in_model.emplace(parameter.tensor);

  // An optimizer's other tensors may stand for parameters: as a flat view of them, or as their master copies.
  std::unordered_set<Elements, Elements::Hash> optimized;
  std::unordered_set<const c10::StorageImpl*> viewed;
  std::multimap<std::vector<std::int64_t>, const at::Tensor*> others;
  const std::vector<at::Tensor> tensors = optimized_tensors(model);
  for (const at::Tensor& tensor : tensors) {
    if (in_model.contains(*optimized.emplace(tensor).first)) continue;
    if (storage_of(tensor)) viewed.insert(storage_of(tensor));
    others.emplace(tensor.sizes().vec(), &tensor);
  }

  Listing lacking;
  Listing replaced;
  for (const auto& [name, aliases, tensor] : parameters) {
    if (!tensor.requires_grad() || tensor.numel() == 0) continue;
    if (optimized.contains(Elements(tensor)) || viewed.contains(storage_of(tensor))) continue;
    const auto twin = others.find(tensor.sizes().vec());
    if (twin == others.end()) {
      lacking.add(name);
      continue;
    }
    if (twin->second->dtype() == tensor.dtype() && twin->second->device() == tensor.device()) replaced.add(name);
    others.erase(twin);
  }
  const bool has_flat_copies = std::ranges::any_of(others, [](const auto& other) { return other.first.size() == 1; });

  Findings findings;
  report(findings, lacking,
         {.status = has_flat_copies ? Status::warn : Status::fail,
          .what = "no optimizer holds {} with requires_grad",
          .expected = "every trainable parameter in an optimizer",
          .fix = "give attach() every optimizer, each made after its last module was registered; or freeze them: "
                 "set_requires_grad(false)"});
  report(findings, replaced,
         {.what = "the optimizer holds other tensors in place of {}, which will not train",
          .fix = "make the optimizer after the weights are replaced, or load into the old ones with copy_()"});
  return findings;
}

}  // namespace apex_hooks
