#include <algorithm>
#include <array>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "estimators/huggingface_layers.h"
#include "estimators/readers.h"

namespace apex_hooks {
namespace {

const Family& read_family(Keys& keys) {
  const auto type = keys.text("model_type");
  std::vector<std::string_view> known;
  for (const Family& family : families()) {
    if (family.type == type) return family;
    known.push_back(family.type);
  }
  keys.refuse("model_type", fmt::format("the known types are {}", fmt::join(known, ", ")));
}

enum class Task : std::uint8_t { language, bare, sequence_labels, token_labels, answer_spans, pretraining };

constexpr std::array<std::pair<std::string_view, Task>, 8> kClassEndings = {{
    {"ForCausalLM", Task::language},
    {"LMHeadModel", Task::language},
    {"ForMaskedLM", Task::language},
    {"Model", Task::bare},
    {"ForSequenceClassification", Task::sequence_labels},
    {"ForTokenClassification", Task::token_labels},
    {"ForQuestionAnswering", Task::answer_spans},
    {"ForPreTraining", Task::pretraining},
}};

/// True for "gptneox" and "gemma3". Any other start of a class name is custom code, which may hold anything.
bool names_a_family(const std::string& stem) {
  if (stem == "ministral") return true;  // what transformers builds for a mistral with layer_types
  return std::ranges::any_of(families(), [&](const Family& family) {
    std::string type(family.type);
    std::erase(type, '_');
    return type == stem || type == stem + "text";
  });
}

/// The class that was saved decides what follows the last layer.
Task read_task(const FamilyKeys& config) {
  const auto classes = config.keys.texts("architectures");
  if (!classes || classes->empty()) return Task::language;
  const std::string& name = classes->front();
  for (const auto& [ending, task] : kClassEndings) {
    if (task == Task::pretraining && config.family.quirk != Quirk::bert) continue;
    if (name.ends_with(ending) && names_a_family(lowercase(name.substr(0, name.size() - ending.size())))) return task;
  }
  config.keys.refuse("architectures", "that class is not understood; remove the key to count the language model alone");
}

std::int64_t read_label_count(Keys& keys) {
  const std::int64_t named = std::ssize(keys.section("id2label").given());
  return keys.size("num_labels").value_or(named > 0 ? named : 2);
}

void add_heads(const FamilyKeys& config, ModelDescription& model) {
  auto& [keys, family] = config;
  const Task task = read_task(config);
  const bool bert = family.quirk == Quirk::bert;
  auto& heads = model.task_heads;

  model.has_logits = task == Task::language || task == Task::pretraining;
  model.tied_head = model.has_logits && keys.flag("tie_word_embeddings").value_or(family.tied);
  model.head_biases = model.has_logits && family.head_bias ? 1 : 0;
  if (bert && model.has_logits) {
    heads.push_back({.outputs = model.hidden});
    model.norms.push_back(config.norm(model.hidden));
    if (!model.tied_head) ++model.head_biases;  // it has two, which tying makes one
  }
  if (bert && (task == Task::bare || task == Task::sequence_labels || task == Task::pretraining)) {
    heads.push_back({.outputs = model.hidden, .pooled = true});
  }
  if (task == Task::sequence_labels) heads.push_back({.outputs = read_label_count(keys), .bias = bert, .pooled = bert});
  if (task == Task::token_labels) heads.push_back({.outputs = read_label_count(keys)});
  if (task == Task::answer_spans) heads.push_back({.outputs = 2});
  if (task == Task::pretraining) heads.push_back({.outputs = 2, .pooled = true});
}

/// Keys that add or reshape a part, in transformers or in a model's own code. A family that has the part has read them.
constexpr std::array<std::string_view, 16> kStructuralKeys = {
    "add_cross_attention", "attention_chunk_size",  "audio_config",     "block_configs", "kv_lora_rank",
    "mlp_layer_types",     "moe_intermediate_size", "n_routed_experts", "num_experts",   "num_experts_per_tok",
    "num_local_experts",   "per_layer_config",      "pruned_heads",     "text_config",   "use_bidirectional_attention",
    "vision_config"};

void refuse_unknown_structure(Keys& keys, const Family& family) {
  const std::string problem = fmt::format("that would change the counts, and is not understood for {}", family.type);
  for (const std::string_view key : kStructuralKeys) {
    const bool unused_expert_size = family.experts && key.find("expert") != std::string_view::npos;
    if (keys.is_set(key) && !keys.asked().contains(key) && !unused_expert_size) keys.refuse(key, problem);
  }
  if (keys.flag("is_causal") == false && family.quirk != Quirk::bert) keys.refuse("is_causal", problem);
  if (keys.flag("token_classification_bias") == false) keys.refuse("token_classification_bias", problem);
  if (keys.size("moe_layer_freq").value_or(1) != 1) keys.refuse("moe_layer_freq", problem);
  if (family.quirk == Quirk::bert && keys.text("position_embedding_type").value_or("absolute") != "absolute") {
    keys.refuse("position_embedding_type", problem);
  }
  for (const std::string_view key : {"hidden_act", "hidden_activation", "activation_function", "activation"}) {
    const auto activation = keys.text(key);
    if (activation == "prelu" || activation == "xielu") keys.refuse(key, problem);  // these have parameters
  }
}

}  // namespace

ModelDescription read_huggingface(Keys& keys) {
  const Family& family = read_family(keys);
  const FamilyKeys config{keys, family};
  const std::int64_t hidden = keys.required_size(config.name_among(family.hidden));
  ModelDescription model{.family = std::string(family.type),
                         .vocab = keys.required_size("vocab_size"),
                         .hidden = hidden,
                         .embedding_width = hidden,
                         .layers = read_layers(config, hidden),
                         .norms = std::vector(family.outer_norms, config.norm(hidden))};
  if (!family.positions.empty()) {
    model.extra_embeddings = config.read(Size{config.name_among(family.positions), family.default_positions});
  }
  if (family.quirk == Quirk::bert) model.extra_embeddings += config.read(Size{"type_vocab_size", 2});
  if (family.quirk == Quirk::opt) {
    model.extra_embeddings += 2;  // its positions start at 2
    model.embedding_width = config.read(Size{"word_embed_proj_dim", hidden});
    if (keys.flag("do_layer_norm_before") == false || keys.is_set("_remove_final_layer_norm")) model.norms.clear();
  }
  add_heads(config, model);
  refuse_unknown_structure(keys, family);
  return model;
}

}  // namespace apex_hooks
