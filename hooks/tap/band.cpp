#include "hooks/tap/band.h"

#include <algorithm>

namespace apex_hooks::tap {
namespace {

std::int64_t triangle(std::int64_t side) { return side > 0 ? side * (side + 1) / 2 : 0; }

// Pairs with key - query <= diagonal. Query i has i + diagonal + 1 of them, less those past the last key.
std::int64_t pairs_up_to(std::int64_t diagonal, std::int64_t queries, std::int64_t keys) {
  diagonal = std::clamp(diagonal, -queries, keys);
  return triangle(queries + diagonal) - triangle(diagonal) - triangle(queries + diagonal - keys);
}

Band narrowed(Band band, DeclaredMask declared, bool fewer_queries) {
  // Fewer queries than keys are the newest tokens, as with a cache, unless the operator's own mask says otherwise.
  if (band.before == Band::kAll && band.after == Band::kAll) band.from_end = fewer_queries;
  if (declared.causal) band.after = 0;
  if (declared.window > 0) {
    const std::int64_t ahead = band.after == 0 ? 0 : (declared.window - 1) / 2;
    band.after = std::min(band.after, ahead);
    band.before = std::min(band.before, declared.window - 1 - ahead);
  }
  return band;
}

}  // namespace

[[gnu::hot, gnu::flatten]] Share masked_share(Band own, DeclaredMask declared, std::int64_t queries,
                                              std::int64_t keys) {
  const Band band = declared.given ? narrowed(own, declared, queries < keys) : own;
  if ((band.before == Band::kAll && band.after == Band::kAll) || queries == 0 || keys == 0) return {};
  const std::int64_t shift = band.from_end ? keys - queries : 0;
  const std::int64_t seen =
      pairs_up_to(shift + band.after, queries, keys) - pairs_up_to(shift - band.before - 1, queries, keys);
  return {.part = queries * keys - seen, .whole = queries * keys};
}

}  // namespace apex_hooks::tap
