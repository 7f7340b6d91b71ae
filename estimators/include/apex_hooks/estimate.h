// Parameters and FLOPs from a model's description, equal to what a live job counts.
//
//   auto model = apex_hooks::read_model_config("Llama-3.1-8B/config.json");
//   auto cost = apex_hooks::estimate(model, {.sequences = 4, .seq_len = 8192}).total();
//   std::cout << cost.parameters << " parameters, " << cost.training() << " FLOPs a step";
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include <apex_hooks/counts.h>
#include <apex_hooks/description.h>

namespace apex_hooks {

enum class Component : std::uint8_t { embedding, attention, ffn, experts, router, gates, norms, heads };

inline constexpr std::array<std::string_view, 8> kComponentNames = {"embedding", "attention", "ffn",   "experts",
                                                                    "router",    "gates",     "norms", "heads"};

struct Batch {
  std::int64_t sequences = 1;
  std::int64_t seq_len = 2048;

  WideCount tokens() const { return static_cast<WideCount>(sequences) * static_cast<WideCount>(seq_len); }
};

/// What a part of a model holds, and its FLOPs in the forward pass of a batch, at 2 per multiply-add.
struct Cost {
  std::int64_t parameters = 0;
  std::int64_t idle = 0;      ///< in the routed experts that a token does not use
  WideCount linear = 0;       ///< matmuls with a weight
  WideCount attention = 0;    ///< scores and mixing, over the pairs that the mask leaves
  WideCount masked = 0;       ///< the rest of the attention square
  WideCount elementwise = 0;  ///< gated activations and the layers' norms; in no total, as in published MFU

  std::int64_t active() const { return parameters - idle; }
  /// What a live job logs as flops.forward.
  WideCount forward() const { return linear + attention; }
  /// flops.model and flops.masked: backward has two matmuls, one for each operand, to each one of forward.
  WideCount training() const { return 3 * forward(); }
  WideCount training_masked() const { return 3 * masked; }

  Cost& operator+=(const Cost& more);
};

struct Estimate {
  std::array<Cost, kComponentNames.size()> components = {};
  std::vector<Cost> layers = {};

  const Cost& operator[](Component component) const { return components[static_cast<std::size_t>(component)]; }
  Cost total() const;
};

/// With no token skipped, and the heads run on every position. Throws CheckError if 63 bits cannot hold the parameters.
Estimate estimate(const ModelDescription& model, Batch batch = {});

}  // namespace apex_hooks
