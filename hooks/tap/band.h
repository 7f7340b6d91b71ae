// Masks as arithmetic: how many of attention's query-key pairs they remove.
#pragma once

#include <cstdint>
#include <limits>

namespace apex_hooks::tap {

/// An AttentionMask, or the lack of one. It is small because every note holds one.
struct DeclaredMask {
  std::int32_t window = 0;
  bool causal = false;
  bool given = false;
};

/// The keys that a query sees, counted from its own position.
struct Band {
  static constexpr std::int64_t kAll = std::numeric_limits<std::int32_t>::max();

  std::int64_t before = kAll;
  std::int64_t after = kAll;
  bool from_end = false;  // the last query stands at the last key, rather than the first at the first

  static Band causal_if(bool causal, bool from_end = false) { return {kAll, causal ? 0 : kAll, from_end}; }
};

/// A share of attention's work.
struct Share {
  std::int64_t part = 0;
  std::int64_t whole = 1;

  /// Work that is not a multiple of the whole square is not attention's, and has no such share.
  std::int64_t of(std::int64_t flops) const { return part != 0 && flops % whole == 0 ? flops / whole * part : 0; }
};

/// The pairs that an operator's own arguments and the job's declaration remove between them.
Share masked_share(Band own, DeclaredMask declared, std::int64_t queries, std::int64_t keys);

}  // namespace apex_hooks::tap
