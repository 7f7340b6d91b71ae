// What `apex-hooks estimate` has worked out, and its two forms of output.
#pragma once

#include <optional>
#include <string>

#include <apex_hooks/estimate.h>
#include <apex_hooks/plan.h>

namespace apex_hooks::command {

struct EstimateOutput {
  ModelDescription model;
  Batch batch;
  Estimate estimate;
  Parallelism parallelism;
  std::string dtype;
  Memory memory;
  std::optional<double> device_memory = {};
  std::optional<double> peak = {};  ///< FLOP/s of one device
  std::optional<Utilisation> utilisation = {};
  std::optional<double> days = {};

  std::int64_t devices() const { return parallelism.data * parallelism.tensor * parallelism.pipeline; }
  std::optional<bool> fits() const {
    return device_memory ? std::optional(memory.training() <= *device_memory) : std::nullopt;
  }
};

void print_json(const EstimateOutput& output, bool by_layer);
void print_tables(const EstimateOutput& output, bool by_layer);

}  // namespace apex_hooks::command
