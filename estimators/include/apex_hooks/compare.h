// Holding a live job against the estimate from its config.
//
// Totals decide whether anything differs. Module names only say where, so a job may name its modules as it likes.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <apex_hooks/counts.h>
#include <apex_hooks/estimate.h>
#include <apex_hooks/finding.h>

namespace apex_hooks {

struct LiveParameters {
  std::string name;  ///< of a module or a parameter
  std::int64_t elements = 0;
};

struct LiveModule {
  std::string name;
  WideCount linear = 0;     ///< forward FLOPs of the matmuls with its weights
  WideCount attention = 0;  ///< forward FLOPs of the attention that followed them
};

/// All figures cover the same work: one rank's, or the whole job's.
struct LiveStep {
  Batch batch;
  std::vector<LiveModule> modules;  ///< all forward work; what belongs to no module goes under an empty name
  WideCount masked = 0;             ///< as logged: forward and backward
};

/// Empty if the counts agree. A different total fails, and names the components that differ where `modules` shows them.
Findings compare_parameters(const ModelDescription& model, const ParameterCounts& live,
                            std::span<const LiveParameters> modules = {});

/// Empty if the forward FLOPs agree, with attention counted either under its mask or on the full square. Only warns.
Findings compare_step(const ModelDescription& model, const LiveStep& live);

}  // namespace apex_hooks
