#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <apex_hooks/compare.h>

#include "common/names.h"
#include "estimators/weights.h"

namespace apex_hooks {
namespace {

/// The first pattern that a name matches gives its component. A dot is added to each end of the name.
constexpr std::array<std::pair<const char*, Component>, 26> kPatterns = {{
    {"*[Nn]orm*", Component::norms},
    {"*.ln_*", Component::norms},
    {"*skip_gate*", Component::gates},
    {"*.shared_expert_gate.*", Component::gates},
    {"*router*", Component::router},
    {"*.mlp.gate.*", Component::router},
    {"*moe.gate.*", Component::router},
    {"*expert*", Component::experts},
    {"*.shared.*", Component::experts},
    {"*attn*", Component::attention},
    {"*attention*", Component::attention},
    {"*ffn*", Component::ffn},
    {"*mlp*", Component::ffn},
    {"*.fc[12].*", Component::ffn},
    {"*.intermediate.dense.*", Component::ffn},
    {"*.output.dense.*", Component::ffn},
    {"*head*", Component::heads},
    {"*.embed_out.*", Component::heads},
    {"*.project_out.*", Component::heads},
    {"*.cls.*", Component::heads},
    {"*.pooler.*", Component::heads},
    {"*.classifier.*", Component::heads},
    {"*.score.*", Component::heads},
    {"*embed*", Component::embedding},
    {"*.w[tp]e.*", Component::embedding},
    {"*.project_in.*", Component::embedding},
}};

/// An amount for each component, and for the modules whose names say nothing.
struct Amounts {
  std::array<WideCount, kComponentNames.size()> named = {};
  WideCount unnamed = 0;

  WideCount& operator[](Component component) { return named[static_cast<std::size_t>(component)]; }

  void add(const std::string& module, WideCount amount) {
    const std::string dotted = '.' + module + '.';
    const auto found =
        std::ranges::find_if(kPatterns, [&](const auto& row) { return glob_matches(row.first, dotted); });
    (found == kPatterns.end() ? unnamed : (*this)[found->second]) += amount;
  }

  WideCount total() const { return std::accumulate(named.begin(), named.end(), unnamed); }

  /// A tied weight goes by either of its names.
  void join_heads_to_embedding() { (*this)[Component::embedding] += std::exchange((*this)[Component::heads], 0); }
};

Amounts amounts_of(const Estimate& estimate, auto field) {
  Amounts amounts;
  std::ranges::transform(estimate.components, amounts.named.begin(),
                         [&](const Cost& cost) { return static_cast<WideCount>(cost.*field); });
  return amounts;
}

std::string shown(WideCount count) {
  return count < 0x1p63L ? with_commas(static_cast<std::int64_t>(count)) : fmt::format("{:.6e}", count);
}

/// A finding for the totals, with the components that differ by more than the unnamed modules could explain.
Finding difference(std::string_view quantity, const ModelDescription& model, Amounts expected, Amounts live,
                   WideCount live_total) {
  if (model.tied_head) {
    expected.join_heads_to_embedding();
    live.join_heads_to_embedding();
  }
  Finding finding{.what = fmt::format("the model's {} differ from its config's", quantity),
                  .expected = shown(expected.total()),
                  .got = shown(live_total)};
  if (live.total() != live_total) return finding;  // the modules are only this rank's part

  std::vector<std::string_view> differing;
  for (std::size_t i = 0; i < kComponentNames.size(); ++i) {
    if (live.named[i] <= expected.named[i] && live.named[i] + live.unnamed >= expected.named[i]) continue;
    const bool joined = model.tied_head && i == static_cast<std::size_t>(Component::embedding);
    differing.push_back(joined ? "embedding and heads" : kComponentNames[i]);
    finding.expected += fmt::format("; {} {}", differing.back(), shown(expected.named[i]));
    finding.got += fmt::format("; {} {}", differing.back(), shown(live.named[i]));
  }
  if (!differing.empty()) finding.what += fmt::format(" in: {}", fmt::join(differing, ", "));
  if (live.unnamed > 0) finding.got += fmt::format("; other modules {}", shown(live.unnamed));
  return finding;
}

std::string_view likely_fix(const ModelDescription& model, WideCount surplus) {
  const WideCount head = wide(model.vocab) * wide(model.embedding_width);
  if (model.tied_head && surplus == head) return "tie the head to the embedding, or declare the tie across stages";
  if (!model.tied_head && surplus == -head)
    return "untie the head from the embedding, or say in the config that it is tied";
  return "build the model with the config's sizes, or give the config that it was built from";
}

/// What a healthy job's attention can count as. A mask that is given as a tensor is not seen, so the layers with a
/// window, and those without, may each count in full.
std::array<WideCount, 4> attention_counts(const ModelDescription& model, const Estimate& estimate) {
  WideCount windowed = 0;
  for (std::size_t i = 0; i < model.layers.size(); ++i) {
    if (model.layers[i].attention.window > 0) windowed += estimate.layers[i].masked;
  }
  const Cost total = estimate.total();
  return {total.attention, total.attention + windowed, total.attention + total.masked - windowed,
          total.attention + total.masked};
}

/// Some models build their rotary tables with a matmul, at most one for each kind of layer.
WideCount rotary_allowance(const ModelDescription& model, Batch batch) {
  return model.layers.empty() ? 0 : 2 * wide(model.layers.front().attention.key_width) * batch.tokens();
}

}  // namespace

Findings compare_parameters(const ModelDescription& model, const ParameterCounts& live,
                            std::span<const LiveParameters> modules) {
  const Estimate expected = estimate(model);
  const Cost total = expected.total();
  if (live.total != total.parameters) {
    Amounts amounts;
    for (const LiveParameters& module : modules) amounts.add(module.name, wide(module.elements));
    Finding finding =
        difference("parameters", model, amounts_of(expected, &Cost::parameters), amounts, wide(live.total));
    finding.fix = likely_fix(model, wide(live.total - total.parameters));
    return {finding};
  }
  if (live.active == total.active()) return {};
  return {{.status = Status::warn,
           .what = "the model's active parameters differ from its config's in: experts",
           .expected = with_commas(total.active()),
           .got = with_commas(live.active),
           .fix = "declare the routed experts as the config has them, with Model::experts(glob, active, of)"}};
}

Findings compare_step(const ModelDescription& model, const LiveStep& live) {
  if (live.batch.sequences < 1 || live.batch.seq_len < 1) return {};  // a step of unknown shape shows nothing
  const Estimate expected = estimate(model, live.batch);
  const Cost total = expected.total();
  Amounts amounts;
  for (const LiveModule& module : live.modules) {
    amounts.add(module.name, module.linear);
    amounts[Component::attention] += module.attention;
  }
  const WideCount forward = amounts.total();
  const auto is_explained_by = [&](WideCount attention) {
    const WideCount surplus = forward - total.linear - attention;
    return surplus >= 0 && surplus <= rotary_allowance(model, live.batch);
  };
  const auto counts = attention_counts(model, expected);
  if (std::ranges::any_of(counts, is_explained_by)) return {};

  // Attention that was counted in full is held against the full square, so that it is not blamed for another part.
  Amounts wanted = amounts_of(expected, &Cost::linear);
  const WideCount live_attention = amounts[Component::attention] - wanted[Component::attention];
  wanted[Component::attention] +=
      std::ranges::min(counts, {}, [&](WideCount count) { return std::abs(count - live_attention); });
  Finding finding = difference("forward FLOPs", model, wanted, amounts, forward);
  finding.status = Status::warn;
  if (live.masked > 0 && is_explained_by(counts.back() - live.masked / 3)) {
    finding.fix = "only the attention masks differ: check is_causal and each layer's window against the config";
  } else {
    finding.fix = fmt::format(
        "the estimate is for {} of {}, with none skipped or dropped; check that, the experts that a token uses, and "
        "the sizes of what differs",
        plural(live.batch.sequences, "sequence"), plural(live.batch.seq_len, "token"));
  }
  return {finding};
}

}  // namespace apex_hooks
