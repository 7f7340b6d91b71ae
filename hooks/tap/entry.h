// What the tap books for one operator.
#pragma once

#include <compare>
#include <cstdint>

#include <apex_hooks/counts.h>

namespace apex_hooks::tap {

/// Never reused, so that a stale one cannot name another weight.
using WeightId = std::uint32_t;
inline constexpr WeightId kNoWeight = 0;

enum class Phase : std::uint8_t { forward, backward, recompute };

/// What decides if work is repeated along the `tensor` axis: its weight, or a WorkScope.
enum class Classing : std::uint8_t { by_weight, split, replicated };

/// How an operator stands to its weight.
enum class Relation : std::uint8_t {
  operand,    // it multiplies by it
  attention,  // it is attention that follows it
  follower,   // it is other work that follows it: classed like the weight, but not booked under its name
};

struct Owner {
  WeightId weight = kNoWeight;
  Relation relation = Relation::follower;
  Classing classing = Classing::by_weight;

  auto operator<=>(const Owner&) const = default;
};

/// Amounts are negative where they correct an earlier entry.
struct Entry {
  Owner owner = {};
  Arithmetic arithmetic = Arithmetic::other;
  Phase phase = Phase::forward;
  std::int64_t flops = 0;  // without the masked part
  std::int64_t masked = 0;
  std::int64_t no_grad = 0;
  std::int64_t rows = 0;
  std::int64_t unread_masks = 0;

  Entry undone() const { return {owner, arithmetic, phase, -flops, -masked, -no_grad, -rows, -unread_masks}; }
};

}  // namespace apex_hooks::tap
