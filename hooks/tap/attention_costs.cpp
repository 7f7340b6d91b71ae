// Fused attention, costed as the matmuls that it stands for: scores = Q K', then output = P V.
#include <stdexcept>

#include "hooks/tap/costs.h"

namespace apex_hooks::tap::costs {
namespace {

enum AttentionArgument : std::uint8_t {
  kQuery,
  kKey,
  kValue,
  kMaskTensor,
  kCausal,
  kBefore,
  kAfter,
  kOffsets,
  kLongestQuery,
  kLongestKey
};

enum class Order : std::uint8_t { heads_first, sequence_first };

// Backward has dV = P' dO and dP = dO V', which are as wide as the values, and dQ = dS K and dK = dS' Q, which are as
// wide as the keys. The scores that fused kernels compute again are not counted.
std::int64_t flops_per_pair(const Call& call) {
  const std::int64_t key = call.heads.key != 0 ? call.heads.key : call[kQuery].tensor().size(-1);
  const std::int64_t value = call.heads.value != 0 ? call.heads.value : call[kValue].tensor().size(-1);
  if (!call.op.formula->is_backward) return 2 * (key + value);
  const int to_query = call.needs_gradient(0) ? 1 : 0;
  const int to_key = call.needs_gradient(1) ? 1 : 0;
  const int to_value = call.needs_gradient(2) ? 1 : 0;
  const int to_scores = to_query + to_key > 0 || call.needs_gradient(3) ? 1 : 0;
  return 2 * (key * (to_query + to_key) + value * (to_value + to_scores));
}

void add_square(Cost& cost, std::int64_t per_pair, std::int64_t queries, std::int64_t keys, Band band,
                DeclaredMask mask) {
  cost.flops += times(per_pair, queries, keys);
  cost.masked += per_pair * masked_share(band, mask, queries, keys).part;
}

template <class Visit>
[[gnu::noinline]] void for_each_sequence(const at::Tensor& query, const at::Tensor& key, Visit visit) {
  const auto queries = components(query);
  const auto keys = components(key);
  for (std::size_t i = 0; i < std::max(queries.size(), keys.size()); ++i) {  // a batch of one broadcasts
    visit(queries.at(queries.size() == 1 ? 0 : i), keys.at(keys.size() == 1 ? 0 : i));
  }
}

// Calls `visit` with the sizes of the queries and keys: once, or for each sequence of nested tensors.
template <class Visit>
void for_each_batch(const at::Tensor& query, const at::Tensor& key, Visit visit) {
  C10_UNLIKELY(query.is_nested()) ? for_each_sequence(query, key, visit) : visit(query.sizes(), key.sizes());
}

// Sequences packed end to end have their lengths on the device. They are known only if all are as long as the longest.
[[gnu::noinline]] Result packed_attention(const Call& call, Band band, Cost cost) {
  const auto query = call[kQuery].tensor().sizes();
  const auto key = call[kKey].tensor().sizes();
  const std::int64_t sequences = call[kOffsets].tensor().numel() - 1;
  const std::int64_t queries = call[kLongestQuery].number();
  const std::int64_t keys = call[kLongestKey].number();
  if (query.at(query.size() - 3) != sequences * queries || key.at(key.size() - 3) != sequences * keys)
    return std::nullopt;
  add_square(cost, times(flops_per_pair(call), sequences, query[query.size() - 2]), queries, keys, band, call.mask);
  return cost;
}

[[gnu::hot, gnu::flatten]] Result attention_in(const Call& call, Order order, Band band) {
  Cost cost = {.unread_mask = call[kMaskTensor].has_tensor()};
  if (C10_UNLIKELY(call[kOffsets].has_tensor())) return packed_attention(call, band, cost);
  const std::int64_t per_pair = flops_per_pair(call);
  for_each_batch(call[kQuery].tensor(), call[kKey].tensor(), [&](at::IntArrayRef query, at::IntArrayRef key) {
    if (query.size() < 3 || key.size() < 3) throw std::invalid_argument("attention has no heads");
    const int sequence = order == Order::heads_first ? -2 : -3;
    const std::int64_t heads = query.end()[order == Order::heads_first ? -3 : -2];
    const std::int64_t batch = c10::multiply_integers(query.begin(), query.end() - 3);
    add_square(cost, times(per_pair, batch, heads), query.end()[sequence], key.end()[sequence], band, call.mask);
  });
  return cost;
}

std::int64_t limit(std::int64_t keys) { return keys < 0 ? Band::kAll : std::min(keys, Band::kAll); }

}  // namespace

[[gnu::hot]] Result attention(const Call& call) {
  return attention_in(call, Order::heads_first, Band::causal_if(call[kCausal].flag()));
}

[[gnu::hot]] Result flash_attention(const Call& call) {
  return attention_in(call, Order::heads_first, Band::causal_if(call[kCausal].flag(), true));
}

Result flash_kernel(const Call& call) {
  const std::int64_t after = call[kCausal].flag() ? 0 : limit(call[kAfter].number());
  return attention_in(call, Order::sequence_first, {limit(call[kBefore].number()), after, true});
}

// Its mask type is 0 for none, 1 for causal from the first key and 2 from the last. Its window includes the query's
// key.
Result efficient_kernel(const Call& call) {
  Band band = Band::causal_if(call[kCausal].flag(), call[kCausal].number() == 2);
  band.before = limit(call[kBefore].number() - 1);
  return attention_in(call, Order::sequence_first, band);
}

// Queries pass two projections (in and out) and so do keys (to keys and to values). The heads add up to the width.
Result multi_head_attention(const Call& call) {
  Cost cost = {.unread_mask = call[3].has_tensor()};
  for_each_batch(call.left(), call[2].tensor(), [&](at::IntArrayRef query, at::IntArrayRef key) {
    const std::int64_t width = query.back();
    const std::int64_t batch = c10::multiply_integers(query.slice(0, query.size() - 2));
    const std::int64_t queries = query[query.size() - 2];
    const std::int64_t keys = key.at(key.size() - 2);
    cost.flops += times(4, batch, queries + keys, width, width);
    add_square(cost, times(4, batch, width), queries, keys, {}, call.mask);
  });
  return cost;
}

Result encoder_layer(const Call& call) {
  Result cost = multi_head_attention(call);
  const std::int64_t tokens = call.left().numel() / call.right().size(1);
  cost->flops += times(2, tokens, call[4].tensor().numel() + call[5].tensor().numel());
  return cost;
}

}  // namespace apex_hooks::tap::costs
