// The checks of a model across the ranks.
#pragma once

#include <span>
#include <vector>

#include "distributed/startup/parameter_count.h"
#include "plugin/checks/job_checks.h"

namespace apex_hooks {

class Model;
struct ModelDescription;
struct Parameter;

struct ModelFacts {
  Inspector& inspector;
  const Grid& grid;
  const Model& model;
  const std::vector<Parameter>& parameters;
  const Declarations& declarations;
  const Placement& placement;
  const JobParameters& count;
  const ModelDescription* config;  // null without --apex-model-config
};

std::span<const BuiltInCheck<ModelFacts>> model_checks();

/// Collective. `fingerprint` is that of this rank's first batch.
Outcome check_first_batch(Assembly& assembly, const Grid& grid, const std::string& fingerprint);

}  // namespace apex_hooks
