#include "estimators/weights.h"

namespace apex_hooks {
namespace {

/// Adds weights that are like `kind` in all but their size and split.
struct Part {
  Weights& weights;
  Weight kind;

  void add(WideCount elements, WideCount multiply_adds, std::int64_t shards) const {
    Weight& weight = weights.emplace_back(kind);
    weight.elements = elements;
    weight.multiply_adds = multiply_adds;
    weight.shards = shards;
  }
  void table(WideCount elements, std::int64_t shards = 1) const { add(elements, 0, shards); }

  /// Split, if at all, by its outputs.
  void linear(WideCount inputs, WideCount outputs, bool bias = false, std::int64_t shards = 1) const {
    add((inputs + (bias ? 1 : 0)) * outputs, inputs * outputs, shards);
  }
  /// Split by its inputs, so that every rank holds the whole bias.
  void closing_linear(WideCount inputs, WideCount outputs, bool bias) const {
    linear(inputs, outputs, false, kAnyShards);
    if (bias) table(outputs);
  }
};

void add_latent_projections(const Part& part, WideCount hidden, const AttentionDescription& attention) {
  const LatentDescription& latent = *attention.latent;
  const WideCount content_width = wide(attention.key_width - latent.rope_width);
  const WideCount direct_width = latent.query_rank == 0       ? wide(attention.key_width)
                                 : latent.direct_rope_queries ? wide(latent.rope_width)
                                                              : 0;
  part.linear(hidden, wide(attention.heads) * direct_width, false, kAnyShards);
  part.linear(hidden, wide(latent.query_rank), attention.input_bias);
  part.linear(wide(latent.query_rank), wide(attention.heads) * (wide(attention.key_width) - direct_width), false,
              kAnyShards);
  part.linear(hidden, wide(latent.kv_rank), attention.input_bias);
  part.linear(hidden, wide(latent.rope_heads) * wide(latent.rope_width), attention.input_bias, latent.rope_heads);
  part.linear(wide(latent.kv_rank), wide(attention.kv_heads) * (content_width + wide(attention.value_width)), false,
              attention.kv_heads);
}

void add_attention(Weights& weights, WideCount hidden, const AttentionDescription& attention) {
  const Part part{weights, {Component::attention}};
  const WideCount heads = wide(attention.heads);
  if (attention.latent) {
    add_latent_projections(part, hidden, attention);
  } else {
    part.linear(hidden, heads * wide(attention.key_width), attention.input_bias, kAnyShards);
    part.linear(hidden, wide(attention.kv_heads) * wide(attention.key_width + attention.value_width),
                attention.input_bias, attention.kv_heads);
  }
  part.closing_linear(heads * wide(attention.value_width), hidden, attention.output_bias);
  if (attention.sinks) part.table(heads, kAnyShards);
}

void add_ffn(Weights& weights, WideCount hidden, const FfnDescription& ffn, Component component, bool routed = false) {
  const Part part{weights, {.component = component, .copies = ffn.count, .active = ffn.active, .routed = routed}};
  part.linear(hidden, wide(ffn.width) * (ffn.gated ? 2 : 1), ffn.bias, kAnyShards);
  part.closing_linear(wide(ffn.width), hidden, ffn.bias);
}

void add_norms(Weights& weights, const std::vector<NormDescription>& norms) {
  for (const NormDescription& norm : norms)
    Part{weights, {Component::norms}}.table(wide(norm.width) * wide(norm.vectors));
}

}  // namespace

Weights input_weights(const ModelDescription& model) {
  Weights weights;
  const Part part{weights, {Component::embedding}};
  part.table(wide(model.vocab) * wide(model.embedding_width), kAnyShards);
  part.table(wide(model.extra_embeddings) * wide(model.hidden));
  if (model.embedding_width != model.hidden) part.linear(wide(model.embedding_width), wide(model.hidden));
  return weights;
}

Weights layer_weights(const ModelDescription& model, const LayerDescription& layer) {
  Weights weights;
  const WideCount hidden = wide(model.hidden);
  const Part gates{weights, {Component::gates}};
  add_attention(weights, hidden, layer.attention);
  if (layer.ffn) add_ffn(weights, hidden, *layer.ffn, Component::ffn);
  if (const auto& experts = layer.experts) {
    add_ffn(weights, hidden, experts->routed, Component::experts, /*routed=*/true);
    add_ffn(weights, hidden, experts->shared, Component::experts);
    Part{weights, {Component::router}}.linear(hidden, wide(experts->routed.count), experts->router_bias);
    if (experts->shared_gate) gates.linear(hidden, 1);
  }
  if (layer.skip_gate_width > 0) {
    gates.linear(hidden, wide(layer.skip_gate_width), /*bias=*/true);
    gates.linear(wide(layer.skip_gate_width), 1, /*bias=*/true);
  }
  add_norms(weights, layer.norms);
  return weights;
}

Weights output_weights(const ModelDescription& model) {
  Weights weights;
  const Part part{weights, {Component::heads}};
  const WideCount width = wide(model.embedding_width);
  const WideCount head = width * wide(model.vocab);
  add_norms(weights, model.norms);
  if (model.embedding_width != model.hidden) part.linear(wide(model.hidden), width);
  if (model.has_logits) part.add(model.tied_head ? 0 : head, head, kAnyShards);
  part.table(wide(model.head_biases) * wide(model.vocab), kAnyShards);
  part.linear(width, wide(model.extra_heads) * wide(model.vocab), false, kAnyShards);
  for (const TaskHeadDescription& task : model.task_heads) {
    Part{weights, {.component = Component::heads, .pooled = task.pooled}}.linear(width, wide(task.outputs), task.bias);
  }
  return weights;
}

}  // namespace apex_hooks
