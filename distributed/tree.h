// The tree along which ranks merge what they know. Rank 0 is its root.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace apex_hooks {

/// Wide, so that 100,000 ranks are four levels deep, and of a fixed width, so that no rank's load grows with the job.
inline constexpr int kFanOut = 32;

struct Tree {
  Tree(int rank, int size, int fan_out = kFanOut) : parent(rank == 0 ? -1 : (rank - 1) / fan_out) {
    const std::int64_t first = (std::int64_t{rank} * fan_out) + 1;
    for (auto child = first; child < std::min<std::int64_t>(first + fan_out, size); ++child) {
      children.push_back(static_cast<int>(child));
    }
  }
  bool is_root() const { return parent < 0; }

  int parent;
  std::vector<int> children;
};

}  // namespace apex_hooks
