#include <algorithm>
#include <limits>

#include <apex_hooks/estimate.h>
#include <apex_hooks/finding.h>

#include "estimators/weights.h"

namespace apex_hooks {
namespace {

/// The query-key pairs of one sequence that the mask leaves.
WideCount unmasked_pairs(const AttentionDescription& attention, std::int64_t seq_len) {
  const WideCount length = wide(seq_len);
  const WideCount reach = attention.window == 0 ? length : std::min(length, wide(attention.window));
  // Each query sees `reach` keys, itself and those before it, less a triangle that the first queries lack.
  const WideCount looking_back = length * reach - reach * (reach - 1) / 2;
  return attention.causal ? looking_back : 2 * looking_back - length;
}

/// Each pair has one multiply-add for each element of a key (scores) and of a value (mixing), in every head.
Cost attention_cost(const AttentionDescription& attention, Batch batch) {
  const WideCount per_pair = 2 * wide(attention.heads) * wide(attention.key_width + attention.value_width);
  const WideCount unmasked = unmasked_pairs(attention, batch.seq_len);
  const WideCount masked = wide(batch.seq_len) * wide(batch.seq_len) - unmasked;
  return {.attention = wide(batch.sequences) * unmasked * per_pair,
          .masked = wide(batch.sequences) * masked * per_pair};
}

/// An activation is taken as 4 FLOPs an element, and the product with its gate as 1.
Cost activation_cost(const FfnDescription& ffn, Batch batch) {
  return {.elementwise = batch.tokens() * wide(ffn.active) * wide(ffn.width) * (ffn.gated ? 5 : 4)};
}

Cost norm_cost(const NormDescription& norm, Batch batch) {
  return {.elementwise = batch.tokens() * 2 * wide(norm.width) * wide(norm.uses)};
}

/// Books each cost under its component, and returns the sum for a layer.
class Ledger {
 public:
  Ledger(Estimate& estimate, Batch batch) : estimate_(estimate), batch_(batch) {}

  Cost book(const Weights& weights) {
    Cost sum;
    for (const Weight& weight : weights) sum += book(weight.component, cost_of(weight));
    return sum;
  }

  Cost book(const LayerDescription& layer, const Weights& weights) {
    Cost sum = book(weights);
    sum += book(Component::attention, attention_cost(layer.attention, batch_));
    if (layer.ffn) sum += book(Component::ffn, activation_cost(*layer.ffn, batch_));
    if (layer.experts) {
      sum += book(Component::experts, activation_cost(layer.experts->routed, batch_));
      sum += book(Component::experts, activation_cost(layer.experts->shared, batch_));
    }
    for (const NormDescription& norm : layer.norms) sum += book(Component::norms, norm_cost(norm, batch_));
    return sum;
  }

 private:
  Cost book(Component component, const Cost& cost) {
    estimate_.components[static_cast<std::size_t>(component)] += cost;
    return cost;
  }

  Cost cost_of(const Weight& weight) {
    const WideCount parameters = weight.elements * wide(weight.copies);
    parameters_ += parameters;
    if (parameters_ > wide(std::numeric_limits<std::int64_t>::max())) {
      throw CheckError("the model has more than 2^63 parameters");
    }
    const WideCount rows = weight.pooled ? wide(batch_.sequences) : batch_.tokens();
    return {.parameters = static_cast<std::int64_t>(parameters),
            .idle = static_cast<std::int64_t>(weight.elements * wide(weight.copies - weight.active)),
            .linear = 2 * weight.multiply_adds * wide(weight.active) * rows};
  }

  Estimate& estimate_;
  Batch batch_;
  WideCount parameters_ = 0;
};

}  // namespace

Cost& Cost::operator+=(const Cost& more) {
  parameters += more.parameters;
  idle += more.idle;
  linear += more.linear;
  attention += more.attention;
  masked += more.masked;
  elementwise += more.elementwise;
  return *this;
}

Cost Estimate::total() const {
  Cost sum;
  for (const Cost& component : components) sum += component;
  return sum;
}

Estimate estimate(const ModelDescription& model, Batch batch) {
  if (batch.sequences < 1 || batch.seq_len < 1) throw CheckError("a batch needs at least one sequence of one token");
  Estimate estimate;
  Ledger ledger(estimate, batch);
  ledger.book(input_weights(model));
  for (const LayerDescription& layer : model.layers)
    estimate.layers.push_back(ledger.book(layer, layer_weights(model, layer)));
  ledger.book(output_weights(model));
  return estimate;
}

}  // namespace apex_hooks
