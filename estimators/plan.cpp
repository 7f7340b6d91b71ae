#include <algorithm>
#include <span>

#include <fmt/format.h>

#include <apex_hooks/finding.h>
#include <apex_hooks/plan.h>

#include "estimators/weights.h"

namespace apex_hooks {
namespace {

constexpr int kFloatBytes = 4;

void require_split(std::int64_t count, std::string_view things, std::int64_t ranks, std::string_view kind) {
  if (count % ranks != 0)
    throw CheckError(fmt::format("{} {} do not split evenly over {} {} ranks", count, things, ranks, kind));
}

void require_possible(const ModelDescription& model, const Parallelism& ranks) {
  if (std::min({ranks.data, ranks.tensor, ranks.pipeline, ranks.expert}) < 1) {
    throw CheckError("each kind of parallelism needs at least one rank");
  }
  if (ranks.pipeline > std::ssize(model.layers)) {
    throw CheckError(fmt::format("{} layers cannot fill {} pipeline stages", model.layers.size(), ranks.pipeline));
  }
  if (ranks.expert > 1 &&
      std::ranges::none_of(model.layers, [](const auto& layer) { return layer.experts.has_value(); })) {
    throw CheckError("the model has no experts to spread over expert-parallel ranks");
  }
  require_split(ranks.data, "data-parallel ranks", ranks.expert, "expert-parallel");
  for (const LayerDescription& layer : model.layers) {
    const std::int64_t kv_heads = layer.attention.kv_heads;
    require_split(layer.attention.heads, "heads", ranks.tensor, "tensor-parallel");
    if (ranks.tensor % kv_heads != 0) require_split(kv_heads, "key-value heads", ranks.tensor, "tensor-parallel");
    if (layer.experts) require_split(layer.experts->routed.count, "experts", ranks.expert, "expert-parallel");
  }
}

/// One rank's share of one pipeline stage.
class Stage {
 public:
  Stage(const ModelDescription& model, Batch batch, const Parallelism& ranks, std::int64_t index)
      : model_(model), batch_(batch), ranks_(ranks), index_(index) {}

  Memory memory() const {
    WideCount kept = 0;
    WideCount largest = 0;
    WideCount cache = 0;
    Memory memory;
    if (index_ == 0) add_states(memory, input_weights(model_));
    for (const LayerDescription& layer : layers()) {
      add_states(memory, layer_weights(model_, layer));
      const WideCount saved = saved_by(layer);
      kept += ranks_.checkpoint ? wide(model_.hidden) : saved;
      largest = std::max(largest, saved);
      cache += cached_by(layer.attention);
    }
    const bool last = index_ + 1 == ranks_.pipeline;
    if (last) add_states(memory, output_weights(model_));
    if (last && index_ > 0 && model_.tied_head) add_states(memory, {input_weights(model_).front()});

    // With one forward for each backward, a stage holds a micro-batch for itself and for each stage after it. The
    // heads' memory is freed before any layer is run again.
    const WideCount bytes = ranks_.element_bytes;
    const WideCount passing = std::max(last ? head_bytes() : 0, ranks_.checkpoint ? largest * bytes : 0);
    memory.activations =
        static_cast<double>(batch_.tokens() * (kept * bytes * wide(ranks_.pipeline - index_) + passing));
    memory.kv_cache = static_cast<double>(wide(batch_.sequences) * cache * bytes);
    return memory;
  }

 private:
  std::span<const LayerDescription> layers() const {
    const auto start = [&](std::int64_t stage) { return std::ssize(model_.layers) * stage / ranks_.pipeline; };
    return std::span(model_.layers).subspan(start(index_), start(index_ + 1) - start(index_));
  }

  WideCount share(WideCount whole, std::int64_t shards = kAnyShards) const {
    return whole / wide(std::min(shards, ranks_.tensor));
  }

  /// Bytes per parameter as in the ZeRO paper: 2 + 2 + 12 in mixed precision, and 4 + 4 + 8 in fp32.
  void add_states(Memory& memory, const Weights& weights) const {
    for (const Weight& weight : weights) {
      const std::int64_t owners = weight.routed ? ranks_.expert : 1;
      const WideCount held = share(weight.elements * wide(weight.copies / owners), weight.shards);
      const auto sharded_from = [&](int stage) {
        return static_cast<double>(ranks_.zero >= stage ? held / wide(ranks_.data / owners) : held);
      };
      memory.optimizer += sharded_from(1) * kFloatBytes * (ranks_.element_bytes < kFloatBytes ? 3 : 2);
      memory.gradients += sharded_from(2) * ranks_.element_bytes;
      memory.weights += sharded_from(3) * ranks_.element_bytes;
    }
  }

  /// The activation's input and output; with a gate, the other factor and the product too.
  WideCount saved_by(const FfnDescription& ffn) const {
    return share(wide(ffn.active) * wide(ffn.width) * (ffn.gated ? 4 : 2));
  }

  /// Elements that a layer keeps for backward, for each token: what goes into each norm, matmul and activation.
  WideCount saved_by(const LayerDescription& layer) const {
    const AttentionDescription& attention = layer.attention;
    const WideCount hidden = wide(model_.hidden);
    const WideCount head = wide(attention.key_width + attention.value_width);
    WideCount saved =
        2 * hidden + share(wide(attention.heads) * head) + share(wide(attention.kv_heads) * head, attention.kv_heads);
    if (attention.latent) saved += wide(attention.latent->kv_rank + attention.latent->query_rank);
    for (const NormDescription& norm : layer.norms) {
      // An RMSNorm also keeps its result from before the weight.
      saved += share(wide(norm.width) * wide(norm.uses), norm.uses) * (norm.vectors == 1 ? 2 : 1);
    }
    if (layer.ffn) saved += saved_by(*layer.ffn);
    if (const auto& experts = layer.experts) {
      // A routed expert gets a copy of each token, and its result is kept to be weighed.
      saved += saved_by(experts->routed) + saved_by(experts->shared) + 2 * hidden * wide(experts->routed.active);
    }
    if (layer.skip_gate_width > 0) saved += hidden + 2 * wide(layer.skip_gate_width);
    return saved;
  }

  /// For each token: every head's fp32 log-probabilities, and two gradients of that size as backward begins. Extra
  /// heads all run before any loss is taken, so their logits are held too.
  WideCount head_bytes() const {
    const WideCount extra = wide(model_.extra_heads);
    const WideCount per_word = model_.has_logits ? (1 + extra + 2) * kFloatBytes + extra * ranks_.element_bytes : 0;
    return 2 * wide(model_.hidden) * ranks_.element_bytes + share(per_word * wide(model_.vocab));
  }

  /// Elements for each sequence.
  WideCount cached_by(const AttentionDescription& attention) const {
    if (!attention.causal) return 0;
    const WideCount tokens = wide(attention.window == 0 ? batch_.seq_len : std::min(batch_.seq_len, attention.window));
    if (const auto& latent = attention.latent) {
      return tokens *
             (wide(latent->kv_rank) + share(wide(latent->rope_heads) * wide(latent->rope_width), latent->rope_heads));
    }
    return tokens *
           share(wide(attention.kv_heads) * wide(attention.key_width + attention.value_width), attention.kv_heads);
  }

  const ModelDescription& model_;
  Batch batch_;
  const Parallelism& ranks_;
  std::int64_t index_;
};

}  // namespace

Utilisation utilisation(const Cost& cost, Batch batch, double tokens_per_second, double peak) {
  const auto of_peak = [&](WideCount flops) {
    return static_cast<double>(flops / batch.tokens() * tokens_per_second / peak);
  };
  return {.mfu = of_peak(cost.training()), .mfu_full_attention = of_peak(cost.training() + cost.training_masked())};
}

double training_days(const Cost& cost, Batch batch, double tokens, double mfu, double peak) {
  constexpr double kSecondsPerDay = 24 * 60 * 60;
  return static_cast<double>(cost.training() / batch.tokens() * tokens / (mfu * peak) / kSecondsPerDay);
}

Memory memory_per_rank(const ModelDescription& model, Batch batch, const Parallelism& parallelism) {
  require_possible(model, parallelism);
  Memory fullest;
  for (std::int64_t index = 0; index < parallelism.pipeline; ++index) {
    const Memory stage = Stage(model, batch, parallelism, index).memory();
    if (stage.training() > fullest.training()) fullest = stage;
  }
  return fullest;
}

}  // namespace apex_hooks
