// A decoder's outputs, checked against the description of its config.
#include <algorithm>
#include <array>

#include <fmt/format.h>

#include <apex_hooks/description.h>

#include "common/names.h"
#include "hooks/shapes/expectations.h"

namespace apex_hooks {
namespace {

constexpr auto kFix = "build the model from the file that --apex-model-config names, or correct that file";

using Expect = std::function<void(const std::string& name, const at::Tensor& tensor, const std::string& pattern)>;

/// Writes the pattern of each output, and gives the names in it their sizes from the config.
class DecoderPatterns {
 public:
  DecoderPatterns(const ModelDescription& config, std::int64_t tensor_ranks, Dims& dims, Expect expect)
      : config_(config), tensor_ranks_(tensor_ranks), dims_(dims), expect_(std::move(expect)) {}

  void logits(const std::string& name, const at::Tensor& logits) {
    dims_["vocab"] = whole_or_share(config_.vocab, logits, 2);
    expect_(name, logits, "batch seq vocab");
  }

  void hidden_states(const at::Tensor& states) {
    dims_["hidden"] = config_.hidden;
    expect_("hidden_states", states, "batch seq hidden");
  }

  void cache(std::int64_t layer, const at::Tensor& first, const at::Tensor& second) {
    const AttentionDescription& attention = config_.layers[layer].attention;
    const std::array names = {fmt::format("caches[{}][0]", layer), fmt::format("caches[{}][1]", layer)};
    if (const auto& latent = attention.latent) {
      dims_["kv_rank"] = latent->kv_rank;
      dims_["rope_heads"] = whole_or_share(latent->rope_heads, second, 1);
      dims_["rope_width"] = latent->rope_width;
      expect_(names[0], first, "batch seq kv_rank");
      expect_(names[1], second, "batch rope_heads seq rope_width");
      return;
    }
    dims_["kv_heads"] = whole_or_share(attention.kv_heads, first, 1);
    dims_["key_width"] = attention.key_width;
    dims_["value_width"] = attention.value_width;
    dims_["window"] = attention.window;
    const std::string_view length = is_cut(attention.window, first) ? "window" : "seq";
    expect_(names[0], first, fmt::format("batch kv_heads {} key_width", length));
    expect_(names[1], second, fmt::format("batch kv_heads {} value_width", length));
  }

 private:
  static std::int64_t size_of(const at::Tensor& tensor, std::int64_t dim) {
    return tensor.defined() && dim < tensor.dim() ? tensor.size(dim) : 0;
  }

  /// What tensor parallelism may leave a rank of `whole`: all of it, or a share rounded either way.
  std::int64_t whole_or_share(std::int64_t whole, const at::Tensor& tensor, std::int64_t dim) const {
    const std::int64_t size = size_of(tensor, dim);
    const std::int64_t least = std::max<std::int64_t>(whole / tensor_ranks_, 1);
    const std::int64_t most = (whole + tensor_ranks_ - 1) / tensor_ranks_;
    if (size >= least && size <= most) return size;
    return 2 * size < whole + most ? most : whole;  // whichever is nearer, for the message
  }

  bool is_cut(std::int64_t window, const at::Tensor& keys) const {
    return window > 0 && (dims_.contains("seq") ? dims_.at("seq") > window : size_of(keys, 2) >= window);
  }

  const ModelDescription& config_;
  std::int64_t tensor_ranks_;
  Dims& dims_;
  Expect expect_;
};

std::int64_t ranks_along(const Dims& dims, const std::string& axis) {
  return dims.contains(axis) ? std::max<std::int64_t>(dims.at(axis), 1) : 1;
}

Finding wrong_number(std::string_view of, std::int64_t expected, std::string got) {
  return {.what = fmt::format("wrong number of {}", of),
          .expected = with_commas(expected),
          .got = std::move(got),
          .fix = kFix};
}

}  // namespace

void ShapeCheck::State::expect(const DecoderOutputs& outputs) {
  if (!config_) {
    return add({.status = Status::warn,
                .what = "the decoder's outputs were not checked, as there is no config to check them against",
                .fix = "pass --apex-model-config FILE"});
  }
  Dims dims;  // apart from the probe's own, whose names may mean something else
  const Expect expect = [&](const std::string& name, const at::Tensor& tensor, const std::string& pattern) {
    note(name, tensor);
    if (auto finding = find_mismatch(name, tensor, pattern, {}, dims)) {
      if (name != "tokens") finding->fix = kFix;
      add(std::move(*finding));
    }
  };
  DecoderPatterns patterns(*config_, ranks_along(dims_, "tensor"), dims, expect);

  if (outputs.tokens.defined()) expect("tokens", outputs.tokens, "batch seq");
  if (outputs.logits.defined()) patterns.logits("logits", outputs.logits);
  if (outputs.hidden_states.defined()) patterns.hidden_states(outputs.hidden_states);

  const std::int64_t heads = std::ssize(outputs.spec_logits);
  if (heads > 0 && heads != config_->extra_heads) {
    add(wrong_number("spec_logits", config_->extra_heads, with_commas(heads)));
  }
  for (std::int64_t i = 0; i < heads; ++i) patterns.logits(fmt::format("spec_logits[{}]", i), outputs.spec_logits[i]);

  const std::int64_t layers = std::ssize(config_->layers);
  const std::int64_t first = outputs.first_layer;
  const std::int64_t cached = std::ssize(outputs.caches);
  const bool lacks_layers = ranks_along(dims_, "pipeline") == 1 && first == 0 && cached < layers;
  if (cached > 0 && (first < 0 || first > layers - cached || lacks_layers)) {
    return add(wrong_number("layers with a cache", layers, fmt::format("{}, from layer {} on", cached, first)));
  }
  for (std::int64_t i = 0; i < cached; ++i) {
    const std::vector<at::Tensor>& cache = outputs.caches[i];
    if (cache.size() == 2) {
      patterns.cache(first + i, cache[0], cache[1]);
    } else if (!cache.empty()) {
      add(wrong_number(fmt::format("tensors in caches[{}]", first + i), 2, with_commas(std::ssize(cache))));
    }
  }
}

}  // namespace apex_hooks
