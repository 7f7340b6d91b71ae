// A transformer as the estimators see it. Every config format is translated into this, and nothing else is counted.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace apex_hooks {

/// Keys and values are projected up from one narrow vector a token, which is cached in their place.
struct LatentDescription {
  std::int64_t kv_rank = 0;
  std::int64_t query_rank = 0;       ///< 0 if queries are projected in one step
  std::int64_t rope_width = 0;       ///< the part of `key_width` that carries positions and bypasses the latent
  std::int64_t rope_heads = 1;       ///< how many such keys a token has
  bool direct_rope_queries = false;  ///< that part of the queries bypasses `query_rank` too
};

/// For B sequences of S tokens the cache is K [B, kv_heads, T, key_width] and V [B, kv_heads, T, value_width], where T
/// is S cut to the window. With a latent it is [B, S, kv_rank] and [B, rope_heads, S, rope_width].
struct AttentionDescription {
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t key_width = 0;  ///< of one head's queries and keys
  std::int64_t value_width = 0;
  bool causal = true;
  std::int64_t window = 0;  ///< how far a query sees, its own token included; 0 for no limit
  std::optional<LatentDescription> latent = {};
  bool input_bias = false;  ///< on queries, keys and values; with a latent, on the down-projections
  bool output_bias = false;
  bool sinks = false;  ///< one learned score a head
};

/// `count` feed-forward networks of one size, of which a token uses `active`.
struct FfnDescription {
  std::int64_t width = 0;
  bool gated = true;
  bool bias = false;
  std::int64_t count = 1;
  std::int64_t active = 1;
};

struct ExpertsDescription {
  FfnDescription routed = {};
  FfnDescription shared = {.count = 0, .active = 0};
  bool router_bias = false;
  bool shared_gate = false;  ///< a learned scalar weighs the shared experts
};

struct NormDescription {
  std::int64_t width = 0;
  std::int64_t vectors = 1;  ///< learned: 1 for a weight, 2 with a bias, 0 for neither
  std::int64_t uses = 1;     ///< for each token; a norm that all heads share runs once a head
};

struct LayerDescription {
  AttentionDescription attention = {};
  std::optional<FfnDescription> ffn = {};
  std::optional<ExpertsDescription> experts = {};
  std::int64_t skip_gate_width = 0;  ///< 0 for no skip gate
  std::vector<NormDescription> norms = {};
};

/// A linear on the last hidden states that does not give logits over the vocabulary: a pooler, a classifier.
struct TaskHeadDescription {
  std::int64_t outputs = 0;
  bool bias = true;
  bool pooled = false;  ///< runs on one token of each sequence
};

/// For B sequences of S tokens the logits, and those of each extra head, are [B, S, vocab], and the hidden states are
/// [B, S, hidden].
struct ModelDescription {
  std::string family = {};  ///< "apex1", or a Hugging Face model_type
  std::int64_t vocab = 0;
  std::int64_t hidden = 0;
  std::int64_t embedding_width = 0;   ///< where it is not `hidden`, projections lead in and out
  std::int64_t extra_embeddings = 0;  ///< rows of learned positions and token types, each `hidden` wide
  std::vector<LayerDescription> layers = {};
  std::vector<NormDescription> norms = {};  ///< outside the layers
  bool has_logits = true;                   ///< false for a bare encoder or a classifier
  bool tied_head = false;
  std::int64_t head_biases = 0;  ///< vectors as long as the vocabulary
  std::int64_t extra_heads = 0;  ///< untied multi-token heads
  std::vector<TaskHeadDescription> task_heads = {};
};

/// Reads an APEX-1 YAML file, a Hugging Face config.json, or a model's folder that holds one.
/// Throws CheckError, naming the file and the key.
ModelDescription read_model_config(const std::filesystem::path& path);

}  // namespace apex_hooks
