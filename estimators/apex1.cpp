#include <algorithm>
#include <array>

#include <fmt/format.h>

#include <apex_hooks/apex1.h>

#include "common/names.h"
#include "estimators/readers.h"

namespace apex_hooks {
namespace {

void read(Keys& keys, std::string_view key, std::int64_t& field, Range range = {}) {
  field = keys.size(key, range).value_or(field);
}
void read(Keys& keys, std::string_view key, double& field) { field = keys.number(key).value_or(field); }
void read(Keys& keys, std::string_view key, bool& field) { field = keys.flag(key).value_or(field); }

/// A part that is switched off may have sizes of 0.
Range sizes_of_part(bool enabled) { return enabled ? Range{} : kMayBeZero; }

void read_model(Keys& keys, Apex1Config& config) {
  read(keys, "d_model", config.d_model);
  read(keys, "n_layers", config.n_layers, kLayerCount);
  read(keys, "n_heads_q", config.n_heads_q);
  read(keys, "n_heads_kv", config.n_heads_kv);
  read(keys, "d_head", config.d_head);
  read(keys, "d_kv_compressed", config.d_kv_compressed);
  read(keys, "d_q_compressed", config.d_q_compressed);
  read(keys, "d_head_rope", config.d_head_rope);
  read(keys, "d_ffn", config.d_ffn);
  read(keys, "vocab_size", config.vocab_size);
  read(keys, "max_seq_len", config.max_seq_len);
  read(keys, "rope_base", config.rope_base);
  read(keys, "rope_scaling", config.rope_scaling);
  read(keys, "dropout", config.dropout);
  if (config.rope_base == 0) keys.refuse("rope_base", "expected a number above 0");
  if (config.rope_scaling == 0) keys.refuse("rope_scaling", "expected a number above 0");
  if (config.dropout >= 1) keys.refuse("dropout", "expected a fraction below 1");
}

void read_attention(Keys& keys, Apex1Config& config) {
  read(keys, "global_layer_freq", config.global_layer_freq);
  read(keys, "local_window", config.local_window);
  keys.flag("flash");  // LibTorch picks the kernel
}

void read_moe(Keys& keys, Apex1Config& config) {
  auto& moe = config.moe;
  read(keys, "enabled", moe.enabled);
  read(keys, "n_experts", moe.n_experts, sizes_of_part(moe.enabled));
  read(keys, "n_active", moe.n_active, sizes_of_part(moe.enabled));
  read(keys, "n_shared", moe.n_shared, kMayBeZero);
  read(keys, "moe_layer_freq", moe.moe_layer_freq, sizes_of_part(moe.enabled));
  read(keys, "balancer_alpha", moe.balancer_alpha);
}

void read_skip_gate(Keys& keys, Apex1Config& config) {
  auto& gate = config.skip_gate;
  read(keys, "enabled", gate.enabled);
  read(keys, "hidden_dim", gate.hidden_dim, sizes_of_part(gate.enabled));
  read(keys, "threshold", gate.threshold);
}

void read_multi_token_head(Keys& keys, Apex1Config& config) {
  auto& heads = config.multi_token_head;
  read(keys, "enabled", heads.enabled);
  read(keys, "n_predict", heads.n_predict, sizes_of_part(heads.enabled));
  read(keys, "lambda_spec", heads.lambda_spec);
}

struct Section {
  std::string_view name;
  void (*read)(Keys&, Apex1Config&);
};

constexpr std::array<Section, 5> kSections = {{{"model", read_model},
                                               {"attention", read_attention},
                                               {"moe", read_moe},
                                               {"skip_gate", read_skip_gate},
                                               {"multi_token_head", read_multi_token_head}}};

constexpr std::array<std::string_view, 5> kUncountedSections = {"training", "grpo", "thinking", "flash", "vision"};

/// Keys that another tool's section may well have too.
constexpr std::array<std::string_view, 7> kCommonKeys = {"enabled",    "flash",      "dropout",    "threshold",
                                                         "hidden_dim", "vocab_size", "max_seq_len"};

bool among(const auto& names, std::string_view name) { return std::ranges::find(names, name) != names.end(); }

bool is_known_section(std::string_view name) {
  return among(kUncountedSections, name) || std::ranges::count(kSections, name, &Section::name) != 0;
}

/// Other tools may keep sections of their own in the file. One that is meant for `section` would leave it at its
/// defaults without a word, so it is known by a name that is nearly the same, or by holding that section's keys.
void refuse_strays(Keys& file, std::string_view section, const Keys& counted) {
  for (const std::string& name : file.given()) {
    if (is_known_section(name)) continue;
    if (counted.asked().contains(name)) file.refuse(name, fmt::format("it belongs in the section '{}'", section));
    if (!file.is_section(name)) continue;
    const auto is_counted = [&](const std::string& key) { return counted.asked().contains(key); };
    const auto is_telling = [&](const std::string& key) { return is_counted(key) && !among(kCommonKeys, key); };
    const std::vector<std::string> keys = file.section(name).given();
    const std::string half =
        lowercase(name.substr(0, name.size() / 2));  // to be nearer than this, under half may differ
    const bool is_near = name.size() <= 2 * section.size() &&
                         nearest_names(lowercase(name), {std::string(section), half}, 1).front() == section;
    if (std::ranges::any_of(keys, is_telling) || (is_near && std::ranges::all_of(keys, is_counted))) {
      file.refuse(name, fmt::format("there is no such section (did you mean '{}'?)", section));
    }
  }
}

void refuse_misspelt(const Keys& section) {
  for (const std::string& key : section.given()) {
    if (section.asked().contains(key)) continue;
    const auto nearest = nearest_names(key.substr(0, 100), {section.asked().begin(), section.asked().end()}, 1);
    section.refuse(key, fmt::format("there is no such key (did you mean '{}'?)", nearest.front()));
  }
}

LayerDescription describe_layer(const Apex1Config& config, std::int64_t index) {
  LayerDescription layer{
      .attention = {.heads = config.n_heads_q,
                    .kv_heads = config.n_heads_kv,
                    .key_width = config.d_head,
                    .value_width = config.d_head},
      .skip_gate_width = config.skip_gate.enabled ? config.skip_gate.hidden_dim : 0,
      .norms = {{config.d_model}, {config.d_model}},
  };
  if (config.has_latent_attention(index)) {
    layer.attention.key_width += config.d_head_rope;
    layer.attention.latent = {.kv_rank = config.d_kv_compressed,
                              .query_rank = config.d_q_compressed,
                              .rope_width = config.d_head_rope,
                              .rope_heads = config.n_heads_kv,
                              .direct_rope_queries = true};
  } else {
    layer.attention.window = config.local_window;
  }
  if (config.has_experts(index)) {
    layer.experts = {.routed = {.width = config.d_ffn, .count = config.moe.n_experts, .active = config.moe.n_active},
                     .shared = {.width = config.d_ffn, .count = config.moe.n_shared, .active = config.moe.n_shared}};
  } else {
    layer.ffn = {.width = config.d_ffn};
  }
  return layer;
}

}  // namespace

Apex1Config read_apex1(Keys& keys) {
  Apex1Config config;
  for (const Section& section : kSections) {
    Keys section_keys = keys.section(section.name);
    section.read(section_keys, config);
    refuse_misspelt(section_keys);
    refuse_strays(keys, section.name, section_keys);
  }
  if (std::ranges::none_of(keys.given(), is_known_section)) keys.refuse("model", "this is not an APEX-1 config");
  if (keys.is_section("vision") ? keys.section("vision").flag("enabled").value_or(false) : keys.is_set("vision")) {
    keys.refuse("vision", "a vision encoder is not counted, so it must be disabled");
  }

  const Keys model = keys.section("model");
  model.require_multiple("n_heads_q", config.n_heads_q, "n_heads_kv", config.n_heads_kv);
  model.require_multiple("n_layers", config.n_layers, "attention.global_layer_freq", config.global_layer_freq);
  if (config.moe.enabled && config.moe.n_active > config.moe.n_experts) {
    keys.section("moe").refuse(
        "n_active", fmt::format("{} is more than n_experts ({})", config.moe.n_active, config.moe.n_experts));
  }
  return config;
}

ModelDescription describe(const Apex1Config& config) {
  ModelDescription model{.family = "apex1",
                         .vocab = config.vocab_size,
                         .hidden = config.d_model,
                         .embedding_width = config.d_model,
                         .norms = {{config.d_model}},
                         .tied_head = true,
                         .extra_heads = config.multi_token_head.enabled ? config.multi_token_head.n_predict : 0};
  for (std::int64_t index = 0; index < config.n_layers; ++index) model.layers.push_back(describe_layer(config, index));
  return model;
}

}  // namespace apex_hooks
