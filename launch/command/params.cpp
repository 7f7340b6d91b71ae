// apex-hooks params: the flags, arithmetic and output of EleutherAI's calc_transformer_params.py.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "launch/command/command.h"
#include "launch/command/numbers.h"

namespace apex_hooks::command {
namespace {

struct Sizes {
  std::int64_t vocab = 51200;
  std::int64_t hidden = 6144;
  std::int64_t positions = 2048;
  std::int64_t layers = 44;
  std::int64_t experts = 8;
  std::int64_t expert_interval = 1;
  std::int64_t top_k = 1;
  std::int64_t linears = 2;
  double expansion = 4;
  double kv_ratio = 1;
  bool tied = false;
  bool moe = false;
};

struct Counts {
  WideCount embedding, positions, attention, ffn, gating, norms, idle;

  WideCount total() const { return embedding + positions + attention + ffn + gating + norms; }
};

Counts count(const Sizes& sizes) {
  const WideCount hidden = sizes.hidden;
  const WideCount layers = sizes.layers;
  const WideCount one_ffn = hidden * hidden * sizes.linears * sizes.expansion;
  const WideCount expert_layers = sizes.moe ? layers / sizes.expert_interval : 0;  // not rounded
  return {.embedding = hidden * sizes.vocab * (sizes.tied ? 1 : 2),
          .positions = hidden * sizes.positions,
          .attention = hidden * hidden * layers * 2 * (1 + sizes.kv_ratio),
          .ffn = one_ffn * (layers + expert_layers * (sizes.experts - 1)),
          .gating = expert_layers * hidden * sizes.experts,
          .norms = 13 * layers * hidden,
          .idle = one_ffn * expert_layers * (sizes.experts - sizes.top_k)};
}

/// Boost's short flags have one letter, so the script's longer ones are spelt out.
std::string spelt_out(const std::string& word) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 5> kFlags = {{{"-hs", "--hidden-size"},
                                                                                    {"-ei", "--expert-interval"},
                                                                                    {"-ff", "--ffn-expansion-factor"},
                                                                                    {"-nl", "--num-mlp-linears"},
                                                                                    {"-kv", "--kv-size-ratio"}}};
  const std::string flag = word.substr(0, word.find('='));
  for (const auto& [brief, full] : kFlags) {
    if (flag == brief) return std::string(full) + word.substr(flag.size());
  }
  return word;
}

void print_json(const Counts& counts) {
  const auto whole = [](WideCount count) { return json_number(std::round(count)); };
  const nlohmann::ordered_json json = {
      {"embedding", whole(counts.embedding)}, {"positions", whole(counts.positions)},
      {"attention", whole(counts.attention)}, {"ffn", whole(counts.ffn)},
      {"gating", whole(counts.gating)},       {"norms", whole(counts.norms)},
      {"total", whole(counts.total())},       {"active", whole(counts.total() - counts.idle)}};
  fmt::print("{}\n", json.dump(2));
}

void print_text(const Counts& counts, bool moe) {
  fmt::print("Embedding parameters: {}\n", abbreviated(counts.embedding));
  fmt::print("Attention parameters: {}\n", abbreviated(counts.attention));
  fmt::print("FFN parameters: {}\n", abbreviated(counts.ffn));
  if (moe) fmt::print("Gating parameters: {}\n", abbreviated(counts.gating));
  fmt::print("Total Params in the Model: {}\n", abbreviated(counts.total()));
  if (moe) fmt::print("Active Params per Token: {}\n", abbreviated(counts.total() - counts.idle));
}

}  // namespace

int params(Arguments arguments) {
  Sizes sizes;
  bool json = false;
  po::options_description options(kHelpWidth);
  add_count(options, "vocab-size,v", sizes.vocab, "tokens in the vocabulary");
  add_count(options, "hidden-size", sizes.hidden, "(-hs) width of the model");
  add_count(options, "sequence-length,s", sizes.positions, "learned positions; 0 for none", 0);
  add_count(options, "num-layers,l", sizes.layers, "layers");
  add_amount(options, "ffn-expansion-factor", sizes.expansion, "(-ff) FFN width over the model's; may be fractional");
  add_count(options, "num-mlp-linears", sizes.linears, "(-nl) 3 for a gated FFN");
  add_amount(options, "kv-size-ratio", sizes.kv_ratio, "(-kv) key-value heads over query heads");
  options.add_options()("tied-embeddings", po::bool_switch(&sizes.tied), "the head shares the embedding's weight");
  options.add_options()("moe", po::bool_switch(&sizes.moe), "a mixture of experts");
  add_count(options, "num-experts,e", sizes.experts, "experts in a layer that has them");
  add_count(options, "expert-interval", sizes.expert_interval, "(-ei) one layer in this many has experts");
  add_count(options, "topk,t", sizes.top_k, "experts that a token uses");
  options.add_options()("json", po::bool_switch(&json), "print whole numbers, as JSON");

  std::vector<std::string> words(arguments.size());
  std::ranges::transform(arguments, words.begin(), spelt_out);
  const Usage usage{.synopsis =
                        "params [OPTIONS]\n\nParameters of a GPT-style model by rule of thumb, as EleutherAI's "
                        "calc_transformer_params.py counts them.\nFor exact counts, use `apex-hooks estimate`.",
                    .examples =
                        "  apex-hooks params -l 12 -hs 768 --moe -e 512\n"
                        "  apex-hooks params -l 32 -hs 4096 -v 128256 -ff 3.5 -nl 3 -kv 0.25 --json",
                    .abbreviations = true};
  if (!parse(words, usage, options)) return 0;
  if (sizes.moe && sizes.top_k > sizes.experts) throw UsageError("--topk is more than --num-experts");

  const Counts counts = count(sizes);
  if (counts.total() >= 1e21L) throw UsageError("these sizes give more than 1000 E parameters");
  if (json) {
    print_json(counts);
  } else {
    print_text(counts, sizes.moe);
  }
  return 0;
}

}  // namespace apex_hooks::command
