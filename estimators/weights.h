// The weights that a description implies. Parameters, FLOPs and memory are all sums over these.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include <apex_hooks/estimate.h>

namespace apex_hooks {

inline constexpr std::int64_t kAnyShards = std::numeric_limits<std::int64_t>::max();

/// Products of sizes can pass 63 bits, so they are taken in the wide type.
inline WideCount wide(std::int64_t size) { return static_cast<WideCount>(size); }

struct Weight {
  Component component;
  WideCount elements = 0;       ///< of one copy; 0 for a second use of a tied weight
  WideCount multiply_adds = 0;  ///< of one copy, for one token
  std::int64_t shards = 1;      ///< the most tensor-parallel ranks that can split it, in Megatron-LM's scheme
  std::int64_t copies = 1;
  std::int64_t active = 1;  ///< how many of the copies a token uses
  bool routed = false;
  bool pooled = false;  ///< used by one token of each sequence
};

using Weights = std::vector<Weight>;

/// Before the layers, in one of them, and after them.
Weights input_weights(const ModelDescription& model);
Weights layer_weights(const ModelDescription& model, const LayerDescription& layer);
Weights output_weights(const ModelDescription& model);

}  // namespace apex_hooks
