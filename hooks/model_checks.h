// What one process can tell is wrong with its model. Each gives no finding for a healthy one.
#pragma once

#include <vector>

#include <apex_hooks/finding.h>
#include <apex_hooks/model.h>

#include "hooks/census.h"

namespace apex_hooks {

Findings find_nonfinite_weights(const std::vector<Parameter>& parameters);
Findings find_stray_devices(const std::vector<Parameter>& parameters);
Findings find_stray_dtypes(const std::vector<Parameter>& parameters);
Findings find_unoptimized_weights(const Model& model, const std::vector<Parameter>& parameters);

}  // namespace apex_hooks
