// The YAML file that sizes an APEX-1 model. Fields are named after its keys, and hold the defaults of absent ones.
#pragma once

#include <cstdint>
#include <filesystem>

#include <apex_hooks/description.h>

namespace apex_hooks {

struct Apex1Config {
  // The `model` section.
  std::int64_t d_model = 512;
  std::int64_t n_layers = 12;
  std::int64_t n_heads_q = 8;
  std::int64_t n_heads_kv = 2;
  std::int64_t d_head = 64;  ///< n_heads_q * d_head need not be d_model: the output projection maps one to the other
  std::int64_t d_kv_compressed = 64;
  std::int64_t d_q_compressed = 96;
  std::int64_t d_head_rope = 32;
  std::int64_t d_ffn = 1376;
  std::int64_t vocab_size = 151643;
  std::int64_t max_seq_len = 8192;
  double rope_base = 10000;
  double rope_scaling = 1;
  double dropout = 0;

  // The `attention` section.
  std::int64_t global_layer_freq = 6;
  std::int64_t local_window = 512;

  struct Moe {
    bool enabled = true;
    std::int64_t n_experts = 8;
    std::int64_t n_active = 2;
    std::int64_t n_shared = 1;
    std::int64_t moe_layer_freq = 2;
    double balancer_alpha = 0.001;
  } moe = {};

  struct SkipGate {
    bool enabled = true;
    std::int64_t hidden_dim = 64;
    double threshold = 0.15;
  } skip_gate = {};

  struct MultiTokenHead {
    bool enabled = true;
    std::int64_t n_predict = 4;
    double lambda_spec = 0.1;
  } multi_token_head = {};

  bool has_latent_attention(std::int64_t layer) const { return layer % global_layer_freq == global_layer_freq - 1; }
  bool has_experts(std::int64_t layer) const { return moe.enabled && layer % moe.moe_layer_freq != 0; }
};

/// Throws CheckError, naming the file and the key, for a misspelt key or sizes that make no model.
Apex1Config read_apex1_config(const std::filesystem::path& file);

ModelDescription describe(const Apex1Config& config);

}  // namespace apex_hooks
