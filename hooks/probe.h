// Shape checks that return their findings, so that ranks can compare them before anyone throws.
#pragma once

#include <apex_hooks/shapes.h>

namespace apex_hooks {

struct ModelDescription;

struct ProbeResult {
  Shapes shapes;
  Findings findings;  // mismatches, unregistered weights, and whatever the probe threw
};

/// `config` is what ShapeCheck::expect(DecoderOutputs) checks against; it may be null.
ProbeResult run_probe(const Model& model, const Dims& dims, const Probe& probe, const ModelDescription* config);

/// One tensor inside a real step. New names are bound into `dims`. A bad pattern is a finding too.
std::optional<Finding> find_mismatch(const std::string& name, const at::Tensor& tensor, std::string_view pattern,
                                     const TensorKind& kind, Dims& dims);

}  // namespace apex_hooks
