#include "hooks.h"

#include <algorithm>
#include <string>
#include <vector>

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <apex_hooks/nccl.h>

#include "parallel/pipeline.h"

namespace train {
namespace {

constexpr std::int64_t kProbeTokens = 16;

using Globs = std::vector<std::string>;

/// The matrices that --tp splits. The others are small, and each tensor-parallel rank has all of them.
Globs tensor_parallel_matrices(const Config& config) {
  Globs globs = {"embedding.weight",  "head.weight",   "*.attention.query*", "*.attention.key*", "*.attention.value.*",
                 "*.attention.out.*", "*.gate.weight", "*.up.weight",        "*.down.weight"};
  if (spec_heads(config) > 0) globs.emplace_back("spec_heads.*");
  return globs;
}

/// Every matrix but those of the routed experts.
Globs dense_matrices(const Config& config) {
  Globs globs = {"embedding.weight", "head.weight", "*.attention.*", "*.ffn.*"};
  if (spec_heads(config) > 0) globs.emplace_back("spec_heads.*");
  if (config.skip_gate.enabled) globs.emplace_back("*.skip_gate.*.weight");
  if (has_experts(config)) globs.emplace_back("*.router.*");
  if (has_experts(config) && config.moe.n_shared > 0) globs.emplace_back("*.shared.*");
  return globs;
}

apex_hooks::Layout declare_layout(const Degrees& degrees, const Config& config) {
  std::vector<apex_hooks::Layout::Axis> axes = {
      {"data", degrees.data}, {"pipeline", degrees.pipeline}, {"expert", degrees.expert}, {"tensor", degrees.tensor}};
  std::erase_if(axes, [](const auto& axis) { return axis.size == 1; });
  apex_hooks::Layout layout(axes);

  const auto split = [&](const Globs& globs, const std::string& axis) {
    if (std::ranges::count(axes, axis, &apex_hooks::Layout::Axis::name) == 0) return;
    for (const std::string& glob : globs) layout.split(glob, axis);
  };
  split(tensor_parallel_matrices(config), "tensor");
  split({kRoutedExperts}, "expert");
  if (degrees.fsdp) {
    split(dense_matrices(config), "data");
    split(dense_matrices(config), "expert");
    if (has_experts(config)) split({kRoutedExperts}, "data");
  }
  if (degrees.pipeline > 1) layout.tie("head.weight", "embedding.weight");
  return layout;
}

/// What would make ranks train differently, or wait for each other for ever, without showing in their parameters.
std::map<std::string, std::string> shared_settings(const Settings& settings, const Text& text) {
  const Config& config = settings.model;
  return {{"--steps", fmt::to_string(settings.steps)},
          {"--batch", fmt::to_string(settings.batch)},
          {"--seq-len", fmt::to_string(settings.seq_len)},
          {"--accumulate", fmt::to_string(settings.accumulate)},
          {"--micro-batches", fmt::to_string(settings.micro_batches)},
          {"--checkpoint", fmt::to_string(settings.checkpoint)},
          {"--fsdp", fmt::to_string(settings.degrees.fsdp)},
          {"--lr", fmt::to_string(settings.lr)},
          {"--seed", fmt::to_string(settings.seed)},
          {"bytes of --data", fmt::to_string(text.size())},
          {"rope_base", fmt::to_string(config.rope_base)},
          {"local_window", fmt::to_string(config.local_window)},
          {"n_active", fmt::to_string(config.moe.n_active)},
          {"threshold", fmt::to_string(config.skip_gate.threshold)},
          {"lambda_spec", fmt::to_string(config.multi_token_head.lambda_spec)}};
}

void expect_outputs(apex_hooks::ShapeCheck& check, const Apex1& model, const Outputs& outputs) {
  check.expect("hidden_states", outputs.hidden_states, "batch seq d_model");
  if (model.mesh().last_stage()) {
    check.expect("logits", outputs.logits, "batch seq words");
    check.expect("spec_logits", outputs.spec_logits, "batch seq words");
  }
  std::int64_t layer = model.layers().begin;
  for (const Cache& cache : outputs.caches) {
    const auto name = [layer](const char* part) { return fmt::format("cache[{}].{}", layer, part); };
    if (model.config().has_latent_attention(layer++)) {
      check.expect(name("latent"), cache[0], "batch seq d_kv_compressed");
      check.expect(name("rotary_key"), cache[1], "batch n_heads_kv/tensor seq d_head_rope");
    } else {
      check.expect(name("key"), cache[0], "batch n_heads_kv/tensor cached d_head");
      check.expect(name("value"), cache[1], "batch n_heads_kv/tensor cached d_head");
    }
  }
}

}  // namespace

apex_hooks::Hooks attach_hooks(const Apex1& model, const Optimizer& optimizer, const Settings& settings,
                               const Text& text) {
  const Config& config = model.config();
  apex_hooks::Model view(model);
  view.optimizer(optimizer.adamw());
  if (has_experts(config)) view.experts(kRoutedExperts, config.moe.n_active, config.moe.n_experts);

  apex_hooks::Options options = settings.hooks;
  options.compare = shared_settings(settings, text);

  apex_hooks::Layout layout = declare_layout(settings.degrees, config);
  if (settings.cuda) apex_hooks::use_nccl(layout, model.mesh().world.nccl(), /*stream=*/nullptr);
  return apex_hooks::attach(view, options, layout);
}

void verify_outputs(apex_hooks::Hooks& hooks, const Apex1& model, const Settings& settings) {
  const Config& config = model.config();
  const apex_hooks::Dims dims = {{"batch", 1},
                                 {"seq", kProbeTokens},
                                 {"cached", std::min(kProbeTokens, config.local_window)},
                                 {"words", model.words().size},
                                 {"d_model", config.d_model},
                                 {"n_heads_kv", config.n_heads_kv},
                                 {"d_head", config.d_head},
                                 {"d_head_rope", config.d_head_rope},
                                 {"d_kv_compressed", config.d_kv_compressed}};
  hooks.verify_shapes(dims, [&](apex_hooks::ShapeCheck& check) {
    const at::Tensor tokens = at::arange(kProbeTokens, model.mesh().device).unsqueeze(0) % config.vocab_size;
    const Outputs outputs = StagePass(model, tokens, /*checkpoint=*/false).outputs;
    if (settings.hooks.model_config.empty()) {
      expect_outputs(check, model, outputs);
    } else {  // given a config file, the hooks know the shapes themselves
      check.expect({.tokens = tokens,
                    .logits = outputs.logits,
                    .hidden_states = outputs.hidden_states,
                    .spec_logits = outputs.spec_logits,
                    .caches = outputs.caches,
                    .first_layer = model.layers().begin});
    }
  });
}

}  // namespace train
