#include "model/attention.h"

#include <algorithm>

#include <ATen/ATen.h>

#include <apex_hooks/flops.h>

namespace train {
namespace {

/// From [batch, seq, heads * width] to [batch, heads, seq, width].
at::Tensor split_heads(const at::Tensor& x, std::int64_t width) { return x.unflatten(2, {-1, width}).transpose(1, 2); }

at::Tensor join_heads(const at::Tensor& heads) { return heads.transpose(1, 2).flatten(2); }

/// Rotary positions: element i of a head pairs with element i + width/2, and the pair turns by position * frequency i.
class Rotary {
 public:
  Rotary(const at::Tensor& x, std::int64_t width, double base) : sizes_{width / 2, width / 2, width % 2} {
    const at::TensorOptions floats = x.options().dtype(at::kFloat);
    const at::Tensor frequencies = at::pow(base, at::arange(width / 2, floats) * (-2.0 / static_cast<double>(width)));
    const at::Tensor angles = at::arange(x.size(1), floats).unsqueeze(1) * frequencies;
    cos_ = angles.cos().to(x.dtype());
    sin_ = angles.sin().to(x.dtype());
  }

  at::Tensor operator()(const at::Tensor& heads) const {
    const std::vector<at::Tensor> parts = heads.split_with_sizes(sizes_, -1);
    return at::cat({parts[0] * cos_ - parts[1] * sin_, parts[0] * sin_ + parts[1] * cos_, parts[2]}, -1);
  }

 private:
  Sizes sizes_;
  at::Tensor cos_;
  at::Tensor sin_;
};

at::Tensor attend_within(std::int64_t window, const at::Tensor& query, const at::Tensor& key, const at::Tensor& value) {
  // The hooks never read a mask tensor, so they are told what it removes.
  const apex_hooks::AttentionMask declared({.causal = true, .window = window});
  const std::int64_t length = query.size(2);
  if (length <= window) {
    return at::scaled_dot_product_attention(query, key, value, {}, 0, /*is_causal=*/true, {}, /*enable_gqa=*/true);
  }

  // Only this form of flash attention takes a window, and so skips the work outside it.
  if (query.is_cuda() && query.size(3) % 8 == 0 && query.size(3) <= 128) {
    const auto results = at::_flash_attention_forward(
        query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2), {}, {}, length, length, /*dropout_p=*/0,
        /*is_causal=*/true, /*return_debug_mask=*/false, /*scale=*/std::optional<double>(),
        /*window_size_left=*/window - 1, /*window_size_right=*/0);
    return std::get<0>(results).transpose(1, 2);
  }

  const at::Tensor visible = at::ones({length, length}, query.options().dtype(at::kBool)).tril().triu(1 - window);
  return at::scaled_dot_product_attention(query, key, value, visible, 0, /*is_causal=*/false, {}, /*enable_gqa=*/true);
}

}  // namespace

WindowedAttention::WindowedAttention(const Config& config, const Mesh& mesh)
    : Attention(config, mesh),
      query_(add_matrix("query", {config.d_model, config.n_heads_q * config.d_head, Split::outputs})),
      key_(add_matrix("key", {config.d_model, config.n_heads_kv * config.d_head, Split::outputs})),
      value_(add_matrix("value", {config.d_model, config.n_heads_kv * config.d_head, Split::outputs})),
      out_(add_matrix("out", {config.n_heads_q * config.d_head, config.d_model, Split::inputs})) {}

std::pair<at::Tensor, Cache> WindowedAttention::forward(const at::Tensor& x) const {
  const std::int64_t width = config().d_head;
  const Rotary rotate(x, width, config().rope_base);

  const at::Tensor input = enter_split(x, mesh().tensor);
  const at::Tensor query = rotate(split_heads(query_->forward(input), width));
  const at::Tensor key = rotate(split_heads(key_->forward(input), width));
  const at::Tensor value = split_heads(value_->forward(input), width);
  const at::Tensor mixed = attend_within(config().local_window, query, key, value);

  const std::int64_t kept = std::min(x.size(1), config().local_window);
  return {leave_split(out_->forward(join_heads(mixed)), mesh().tensor), {key.slice(2, -kept), value.slice(2, -kept)}};
}

LatentAttention::LatentAttention(const Config& config, const Mesh& mesh)
    : Attention(config, mesh),
      down_query_(add_matrix("down_query", {config.d_model, config.d_q_compressed})),
      down_kv_(add_matrix("down_kv", {config.d_model, config.d_kv_compressed})),
      query_(add_matrix("query", {config.d_q_compressed, config.n_heads_q * config.d_head, Split::outputs})),
      key_(add_matrix("key", {config.d_kv_compressed, config.n_heads_kv * config.d_head, Split::outputs})),
      value_(add_matrix("value", {config.d_kv_compressed, config.n_heads_kv * config.d_head, Split::outputs})),
      query_rotary_(
          add_matrix("query_rotary", {config.d_model, config.n_heads_q * config.d_head_rope, Split::outputs})),
      key_rotary_(add_matrix("key_rotary", {config.d_model, config.n_heads_kv * config.d_head_rope, Split::outputs})),
      out_(add_matrix("out", {config.n_heads_q * config.d_head, config.d_model, Split::inputs})) {}

std::pair<at::Tensor, Cache> LatentAttention::forward(const at::Tensor& x) const {
  const std::int64_t width = config().d_head;
  const std::int64_t rotary_width = config().d_head_rope;
  const Rotary rotate(x, rotary_width, config().rope_base);

  // All heads read the two latents, so every tensor-parallel rank computes them.
  const at::Tensor query_latent = enter_split(down_query_->forward(x), mesh().tensor);
  const at::Tensor latent = enter_split(down_kv_->forward(x), mesh().tensor);
  const at::Tensor input = enter_split(x, mesh().tensor);

  const at::Tensor rotary_query = rotate(split_heads(query_rotary_->forward(input), rotary_width));
  const at::Tensor rotary_key = rotate(split_heads(key_rotary_->forward(input), rotary_width));
  const at::Tensor query = at::cat({split_heads(query_->forward(query_latent), width), rotary_query}, -1);
  const at::Tensor key = at::cat({split_heads(key_->forward(latent), width), rotary_key}, -1);
  const at::Tensor value = split_heads(value_->forward(latent), width);

  // The memory-efficient kernel takes values narrower than their keys, but not grouped heads.
  const std::int64_t group = config().n_heads_q / config().n_heads_kv;
  const at::Tensor mixed = at::scaled_dot_product_attention(
      query, key.repeat_interleave(group, 1), value.repeat_interleave(group, 1), {}, 0, /*is_causal=*/true);
  return {leave_split(out_->forward(join_heads(mixed)), mesh().tensor), {latent, rotary_key}};
}

}  // namespace train
