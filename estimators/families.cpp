#include "estimators/families.h"

namespace apex_hooks {

std::span<const Family> families() {
  const Switch attention_bias{"attention_bias", false};
  const Switch mlp_bias{"mlp_bias", false};
  const Switch use_sliding_window{"use_sliding_window", false};
  const Names n_embd{"hidden_size", "n_embd"};
  const Names n_embed{"n_embed", "hidden_size"};
  const Names n_layer{"num_hidden_layers", "n_layer"};
  const Names n_head{"num_attention_heads", "n_head"};
  const Windows optional_window{.layers = Windowed::all, .listed = false};
  const Windows qwen_windows{.layers = Windowed::late, .width = 4096, .enabled = use_sliding_window};

  // clang-format off
  static const std::vector<Family> kFamilies = {
    {.type = "bert", .positions = {"max_position_embeddings"}, .default_positions = 512, .grouped = false,
     .input_bias = true, .gated = false, .ffn_bias = true, .norm = Norm::layer, .tied = true, .head_bias = true,
     .quirk = Quirk::bert},
    {.type = "bloom", .hidden = n_embed, .layers = n_layer, .heads = n_head, .grouped = false, .input_bias = true,
     .ffn_width = "", .ffn_defaults_to_4x = true, .gated = false, .ffn_bias = true, .norm = Norm::layer,
     .outer_norms = 2, .tied = true},
    {.type = "deepseek_v2", .grouped = false, .input_bias = attention_bias, .ffn_bias = mlp_bias,
     .experts = {{.count = {"num_experts", "n_routed_experts"}, .default_count = 64, .default_active = 0,
                  .width = {"moe_intermediate_size", 1407}, .shared_multiple = {"n_shared_experts", 2},
                  .first_layer = {"first_k_dense_replace", 0}}},
     .quirk = Quirk::deepseek},
    {.type = "deepseek_v3", .grouped = false, .uneven_heads = true, .input_bias = attention_bias,
     .experts = {{.count = {"num_local_experts", "n_routed_experts"}, .default_count = 256, .default_active = 8,
                  .width = {"moe_intermediate_size", 2048}, .shared_multiple = {"n_shared_experts", 1},
                  .first_layer = {"first_k_dense_replace", 3}}},
     .quirk = Quirk::deepseek},
    {.type = "falcon", .hidden = n_embed, .grouped = false, .input_bias = {"bias", false},
     .ffn_width = "ffn_hidden_size", .ffn_defaults_to_4x = true, .gated = false, .ffn_bias = {"bias", false},
     .norm = Norm::layer, .tied = true, .quirk = Quirk::falcon},
    {.type = "gemma", .kv_heads = 16, .head_dim = 256, .input_bias = attention_bias, .tied = true},
    {.type = "gemma2", .kv_heads = 4, .head_dim = 256, .input_bias = attention_bias,
     .windows = {.layers = Windowed::all_but_each_period, .width = 4096}, .layer_norms = 4, .tied = true},
    {.type = "gemma3_text", .kv_heads = 4, .head_dim = 256, .input_bias = attention_bias,
     .windows = {.layers = Windowed::all_but_each_period, .width = 4096, .period = {"sliding_window_pattern", 6}},
     .bidirectional = {"use_bidirectional_attention", false}, .layer_norms = 4, .head_norms = true, .tied = true},
    {.type = "gpt2", .hidden = n_embd, .layers = n_layer, .heads = n_head,
     .positions = {"max_position_embeddings", "n_positions"}, .default_positions = 1024, .grouped = false,
     .input_bias = true, .ffn_width = "n_inner", .ffn_defaults_to_4x = true, .gated = false, .ffn_bias = true,
     .norm = Norm::layer, .tied = true},
    {.type = "gpt_neox", .grouped = false, .input_bias = {"attention_bias", true}, .gated = false, .ffn_bias = true,
     .norm = Norm::layer},
    {.type = "gpt_oss", .kv_heads = 8, .head_dim = 64, .input_bias = {"attention_bias", true}, .sinks = true,
     .windows = {.layers = Windowed::all_but_each_period, .width = 128},
     .experts = {{.count = {"num_experts", "num_local_experts"}, .default_count = 128, .default_active = 4,
                  .bias = true}}},
    {.type = "gptj", .hidden = n_embd, .layers = n_layer, .heads = n_head, .grouped = false, .ffn_width = "n_inner",
     .ffn_defaults_to_4x = true, .gated = false, .ffn_bias = true, .norm = Norm::layer, .layer_norms = 1,
     .head_bias = true},
    {.type = "granite", .uneven_heads = true, .input_bias = attention_bias, .ffn_bias = mlp_bias},
    {.type = "llama", .input_bias = attention_bias, .ffn_bias = mlp_bias},
    {.type = "mistral", .kv_heads = 8, .uneven_heads = true, .windows = {.layers = Windowed::all, .width = 4096}},
    {.type = "mixtral", .kv_heads = 8, .uneven_heads = true, .windows = optional_window,
     .experts = {{.count = {"num_experts", "num_local_experts"}, .default_count = 8, .default_active = 2}}},
    {.type = "olmo2", .uneven_heads = true, .input_bias = attention_bias, .projection_norms = true},
    {.type = "olmoe", .input_bias = attention_bias,
     .experts = {{.count = {"num_local_experts", "num_experts"}, .default_count = 64, .default_active = 8}},
     .projection_norms = true},
    {.type = "opt", .positions = {"max_position_embeddings"}, .default_positions = 2048, .grouped = false,
     .input_bias = {"enable_bias", true}, .ffn_width = "ffn_dim", .gated = false, .ffn_bias = {"enable_bias", true},
     .norm = Norm::layer, .tied = true, .quirk = Quirk::opt},
    {.type = "phi", .uneven_heads = true, .input_bias = true, .gated = false, .ffn_bias = true, .norm = Norm::layer,
     .layer_norms = 1, .head_norms = {"qk_layernorm", false}, .head_bias = true},
    {.type = "phi3", .uneven_heads = true, .windows = optional_window},
    {.type = "qwen2", .kv_heads = 32, .uneven_heads = true, .input_bias = true, .output_bias = false,
     .windows = qwen_windows},
    {.type = "qwen2_moe", .kv_heads = 16, .uneven_heads = true, .input_bias = {"qkv_bias", true}, .output_bias = false,
     .windows = {.layers = Windowed::early_even, .width = 4096, .enabled = use_sliding_window},
     .experts = {{.count = {"num_experts"}, .default_count = 60, .default_active = 4,
                  .width = {"moe_intermediate_size", 1408}, .shared_width = {"shared_expert_intermediate_size", 5632},
                  .sparse_step = true}}},
    {.type = "qwen3", .kv_heads = 32, .head_dim = 128, .input_bias = attention_bias, .windows = qwen_windows,
     .head_norms = true},
    {.type = "qwen3_moe", .kv_heads = 4, .uneven_heads = true, .input_bias = attention_bias,
     .windows = {.layers = Windowed::all, .width = 4096, .enabled = use_sliding_window, .listed = false},
     .experts = {{.count = {"num_local_experts", "num_experts"}, .default_count = 128, .default_active = 8,
                  .width = {"moe_intermediate_size", 768}, .sparse_step = true}},
     .head_norms = true},
    {.type = "starcoder2", .kv_heads = 2, .uneven_heads = true, .input_bias = {"use_bias", true},
     .windows = optional_window, .gated = false, .ffn_bias = {"use_bias", true}, .norm = Norm::layer, .tied = true},
  };
  // clang-format on
  return kFamilies;
}

}  // namespace apex_hooks
