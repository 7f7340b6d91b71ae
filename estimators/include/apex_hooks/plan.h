// Planning a run: utilisation, duration and memory.
#pragma once

#include <cstdint>

#include <apex_hooks/estimate.h>

namespace apex_hooks {

struct Utilisation {
  double mfu = 0;
  double mfu_full_attention = 0;  ///< with the masked part of the attention square, as in published figures
};

/// `cost` is that of `batch`, and `peak` is the FLOP/s of all devices together.
Utilisation utilisation(const Cost& cost, Batch batch, double tokens_per_second, double peak);
double training_days(const Cost& cost, Batch batch, double tokens, double mfu, double peak);

/// How a job is spread over `data * tensor * pipeline` ranks.
struct Parallelism {
  std::int64_t data = 1;
  std::int64_t tensor = 1;
  std::int64_t pipeline = 1;
  std::int64_t expert = 1;  ///< this many of the data-parallel ranks share out the routed experts
  int zero = 0;             ///< 1 shards the optimizer over the data-parallel ranks, 2 the gradients too, 3 the weights
  int element_bytes = 2;    ///< below 4, the optimizer also keeps fp32 weights
  bool checkpoint = false;  ///< each layer is run again in backward
};

/// Bytes on one rank, training with Adam.
struct Memory {
  double weights = 0;
  double gradients = 0;
  double optimizer = 0;
  double activations = 0;  ///< an approximation, for fused attention
  double kv_cache = 0;     ///< in generation, and so not part of `training`

  double training() const { return weights + gradients + optimizer + activations; }
};

/// For the pipeline stage that needs most in training. `batch` is one rank's micro-batch.
/// Throws CheckError if the model cannot be split in that way.
Memory memory_per_rank(const ModelDescription& model, Batch batch, const Parallelism& parallelism);

}  // namespace apex_hooks
