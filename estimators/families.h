// What sets one Hugging Face model_type apart from Llama, as transformers 5.17 builds it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace apex_hooks {

/// A property that is fixed, or that is read from `key` with `value` as the default.
template <class T>
struct Setting {
  std::string_view key;
  T value;

  Setting(T fixed = {}) : value(fixed) {}
  Setting(std::string_view name, T absent) : key(name), value(absent) {}
};

using Switch = Setting<bool>;
using Size = Setting<std::int64_t>;

/// The keys that can give one size. The first that is present wins.
using Names = std::vector<std::string_view>;

/// The number of learned vectors.
enum class Norm : std::uint8_t { rms = 1, layer = 2 };

/// Which layers have a sliding window.
enum class Windowed : std::uint8_t {
  none,
  all,
  all_but_each_period,  ///< the last layer of each period sees everything
  late,                 ///< those from max_window_layers on
  early_even,           ///< layers 0, 2, ... below max_window_layers
};

struct Windows {
  Windowed layers = Windowed::none;
  std::int64_t width = 0;  ///< if sliding_window is absent; null means no window
  Switch enabled = true;
  Size period = 2;
  bool listed = true;  ///< layer_types, if given, replaces the rule
};

struct Experts {
  Names count;
  std::int64_t default_count;
  std::int64_t default_active;  ///< 0 if num_experts_per_tok is required
  Size width = 0;               ///< 0 for that of the dense FFN
  Size shared_multiple = 0;     ///< one shared expert is this many times as wide as a routed one,
  Size shared_width = 0;        ///< or this wide, and then has a gate
  Size first_layer = 0;
  bool sparse_step = false;  ///< decoder_sparse_step and mlp_only_layers pick the layers
  bool bias = false;         ///< on the routed experts and the router
};

/// Families with a structure of their own, which data does not capture.
enum class Quirk : std::uint8_t { none, bert, deepseek, falcon, opt };

struct Family {
  std::string_view type;
  Names hidden = {"hidden_size"};
  Names layers = {"num_hidden_layers"};
  Names heads = {"num_attention_heads"};
  Names positions = {};  ///< of a learned table
  std::int64_t default_positions = 0;

  bool grouped = true;                   ///< num_key_value_heads and head_dim are read
  std::int64_t kv_heads = 0;             ///< if absent; 0 or null for as many as the query heads
  std::int64_t head_dim = 0;             ///< if absent; 0 for hidden / heads
  bool uneven_heads = false;             ///< that division may round down
  Switch input_bias = false;             ///< on queries, keys and values
  std::optional<bool> output_bias = {};  ///< where it differs from that
  bool sinks = false;
  Windows windows = {};
  Switch bidirectional = false;

  std::string_view ffn_width = "intermediate_size";
  bool ffn_defaults_to_4x = false;
  bool gated = true;
  Switch ffn_bias = false;
  std::optional<Experts> experts = {};

  Norm norm = Norm::rms;
  int layer_norms = 2;
  int outer_norms = 1;
  Switch head_norms = false;      ///< one norm for all heads' queries, and one for their keys
  bool projection_norms = false;  ///< one across the whole query projection, and one across the keys'

  bool tied = false;  ///< if tie_word_embeddings is absent
  bool head_bias = false;
  Quirk quirk = Quirk::none;
};

std::span<const Family> families();

}  // namespace apex_hooks
