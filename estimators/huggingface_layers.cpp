#include "estimators/huggingface_layers.h"

#include <algorithm>

#include <fmt/format.h>

namespace apex_hooks {
namespace {

using Layers = std::vector<LayerDescription>;

AttentionDescription read_attention(const FamilyKeys& config, std::int64_t hidden) {
  auto& [keys, family] = config;
  const std::string_view heads_key = config.name_among(family.heads);
  const std::int64_t heads = keys.required_size(heads_key);
  std::int64_t kv_heads = heads;
  std::int64_t width = 0;
  if (family.grouped) {
    const bool as_many = family.kv_heads == 0 || keys.is_null("num_key_value_heads");
    kv_heads = keys.size("num_key_value_heads").value_or(as_many ? heads : family.kv_heads);
    keys.require_multiple(heads_key, heads, "num_key_value_heads", kv_heads);
    width = keys.size("head_dim").value_or(family.head_dim);
  }
  if (width == 0) {
    if (!family.uneven_heads || hidden < heads)
      keys.require_multiple(config.name_among(family.hidden), hidden, heads_key, heads);
    width = hidden / heads;
  }
  const bool bias = config.read(family.input_bias);
  return {.heads = heads,
          .kv_heads = kv_heads,
          .key_width = width,
          .value_width = width,
          .causal = !config.read(family.bidirectional),
          .input_bias = bias,
          .output_bias = family.output_bias.value_or(bias),
          .sinks = family.sinks};
}

void add_deepseek_latent(const FamilyKeys& config, LayerDescription& layer) {
  Keys& keys = config.keys;
  const LatentDescription latent{
      .kv_rank = keys.size("kv_lora_rank").value_or(512),
      .query_rank = keys.size("q_lora_rank").value_or(keys.is_null("q_lora_rank") ? 0 : 1536),
      .rope_width = keys.size("qk_rope_head_dim").value_or(64)};
  layer.attention.latent = latent;
  layer.attention.key_width = keys.size("qk_nope_head_dim").value_or(128) + latent.rope_width;
  layer.attention.value_width = keys.size("v_head_dim").value_or(128);
  layer.norms.push_back(config.norm(latent.kv_rank));
  if (latent.query_rank > 0) layer.norms.push_back(config.norm(latent.query_rank));
}

void apply_falcon_switches(const FamilyKeys& config, LayerDescription& layer) {
  Keys& keys = config.keys;
  const auto on_unless_null = [&](std::string_view key) { return keys.flag(key).value_or(!keys.is_null(key)); };
  AttentionDescription& attention = layer.attention;
  const bool new_decoder = keys.flag("new_decoder_architecture").value_or(false);
  if (new_decoder) {
    attention.kv_heads = keys.size("num_kv_heads").value_or(attention.heads);
    keys.require_multiple("num_attention_heads", attention.heads, "num_kv_heads", attention.kv_heads);
  } else if (on_unless_null("multi_query")) {
    attention.kv_heads = 1;
  }
  if (on_unless_null("parallel_attn")) {
    layer.norms.resize(keys.size("num_ln_in_parallel_attn", {.most = 2}).value_or(new_decoder ? 2 : 1));
  }
}

/// What all layers have in common.
LayerDescription read_layer(const FamilyKeys& config, std::int64_t hidden) {
  auto& [keys, family] = config;
  LayerDescription layer{.attention = read_attention(config, hidden)};
  const AttentionDescription& attention = layer.attention;
  layer.norms.assign(family.layer_norms, config.norm(hidden));
  for (const std::int64_t heads : {attention.heads, attention.kv_heads}) {
    if (config.read(family.head_norms)) layer.norms.push_back(config.norm(attention.key_width, heads));
    if (family.projection_norms) layer.norms.push_back(config.norm(attention.key_width * heads));
  }
  if (family.quirk == Quirk::bert) layer.attention.causal = keys.flag("is_decoder").value_or(false);
  if (family.quirk == Quirk::deepseek) add_deepseek_latent(config, layer);
  if (family.quirk == Quirk::falcon) apply_falcon_switches(config, layer);
  return layer;
}

bool has_window_by_rule(const FamilyKeys& config, std::int64_t index) {
  const Windows& windows = config.family.windows;
  const auto boundary = [&] { return config.read(Size{"max_window_layers", 28}, kMayBeZero); };
  if (windows.layers == Windowed::all_but_each_period) return (index + 1) % config.read(windows.period) != 0;
  if (windows.layers == Windowed::late) return index >= boundary();
  if (windows.layers == Windowed::early_even) return index % 2 == 0 && index < boundary();
  return true;
}

void add_windows(const FamilyKeys& config, Layers& layers) {
  Keys& keys = config.keys;
  const Windows& windows = config.family.windows;
  const auto types = keys.texts("layer_types");
  if (types && types->size() != layers.size()) {
    keys.refuse("layer_types", fmt::format("it lists {} layers, and the model has {}", types->size(), layers.size()));
  }
  const auto is_known = [](const std::string& type) { return type == "full_attention" || type == "sliding_attention"; };
  if (types && !std::ranges::all_of(*types, is_known)) {
    keys.refuse("layer_types", "only full_attention and sliding_attention are understood");
  }
  if (windows.layers == Windowed::none || !config.read(windows.enabled) || keys.is_null("sliding_window")) return;

  const std::int64_t width = keys.size("sliding_window").value_or(windows.width);
  for (std::int64_t index = 0; auto& layer : layers) {
    if (types && windows.listed ? (*types)[index] == "sliding_attention" : has_window_by_rule(config, index)) {
      layer.attention.window = layer.attention.causal ? width : width / 2 + 1;  // half of it lies on each side
    }
    ++index;
  }
}

FfnDescription read_ffn(const FamilyKeys& config, std::int64_t hidden) {
  auto& [keys, family] = config;
  return {.width = family.ffn_defaults_to_4x ? config.read(Size{family.ffn_width, 4 * hidden})
                                             : keys.required_size(family.ffn_width),
          .gated = family.gated,
          .bias = config.read(family.ffn_bias)};
}

void add_experts(const FamilyKeys& config, std::int64_t hidden, Layers& layers) {
  Keys& keys = config.keys;
  const Experts& kind = *config.family.experts;
  const std::string_view count_key = config.name_among(kind.count);
  if (keys.is_null(count_key)) keys.refuse(count_key, "expected the number of routed experts");
  const std::int64_t count = config.read(Size{count_key, kind.default_count}, kind.sparse_step ? kMayBeZero : Range{});
  if (count == 0) return;

  constexpr std::string_view kActive = "num_experts_per_tok";
  const std::int64_t active =
      kind.default_active == 0 ? keys.required_size(kActive) : config.read(Size{kActive, kind.default_active});
  const std::int64_t width = kind.width.key.empty() ? read_ffn(config, hidden).width : config.read(kind.width);
  ExpertsDescription experts{.routed = {.width = width, .bias = kind.bias, .count = count, .active = active},
                             .router_bias = kind.bias,
                             .shared_gate = !kind.shared_width.key.empty()};
  if (experts.shared_gate || !kind.shared_multiple.key.empty()) {
    experts.shared = {
        .width = config.read(kind.shared_width, kMayBeZero) + width * config.read(kind.shared_multiple, kMayBeZero),
        .bias = config.read(config.family.ffn_bias)};
  }

  const std::int64_t step = kind.sparse_step ? config.read(Size{"decoder_sparse_step", 1}) : 1;
  const auto dense = kind.sparse_step ? keys.indices("mlp_only_layers") : std::set<std::int64_t>();
  for (std::int64_t index = config.read(kind.first_layer, kMayBeZero); index < std::ssize(layers); ++index) {
    if ((index + 1) % step != 0 || dense.contains(index)) continue;
    if (active > count) keys.refuse(kActive, fmt::format("{} is more than {} ({})", active, count_key, count));
    layers[index].experts = experts;
  }
}

}  // namespace

std::string_view FamilyKeys::name_among(const Names& names) const {
  const auto found = std::ranges::find_if(names, [&](std::string_view name) { return keys.number(name).has_value(); });
  return found == names.end() ? names.back() : *found;
}

NormDescription FamilyKeys::norm(std::int64_t width, std::int64_t uses) const {
  const bool learned = family.quirk != Quirk::opt || read(Switch{"layer_norm_elementwise_affine", true});
  return {.width = width, .vectors = learned ? static_cast<std::int64_t>(family.norm) : 0, .uses = uses};
}

Layers read_layers(const FamilyKeys& config, std::int64_t hidden) {
  Layers layers(config.keys.required_size(config.name_among(config.family.layers), kLayerCount),
                read_layer(config, hidden));
  add_windows(config, layers);
  if (config.family.experts) add_experts(config, hidden, layers);
  for (LayerDescription& layer : layers) {
    if (!layer.experts) layer.ffn = read_ffn(config, hidden);
  }
  return layers;
}

}  // namespace apex_hooks
