// Which slice of the replicated weights each step fingerprints, so that in time every byte is compared.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "distributed/startup/assembly.h"
#include "distributed/startup/replicas.h"

namespace apex_hooks {

class Rotation {
 public:
  struct Slice {
    std::size_t weight = 0;  // an index into Placement::placed
    std::size_t start = 0;
    std::size_t bytes = 0;
    int shard = 0;
  };

  /// One that never compares anything.
  Rotation() = default;

  /// Collective. `readable_bytes` has an entry for each of the placement's holdings.
  Rotation(Assembly& assembly, const Placement& placement, const Grid& grid,
           const std::vector<std::size_t>& readable_bytes, bool on_accelerator);

  /// How many steps it takes. None where nothing has a replica.
  std::optional<std::int64_t> steps() const;

  std::optional<Slice> slice_for(std::int64_t step) const;

 private:
  // The turns that the rotation gives to one replica set, and what this rank has of it.
  struct Arc {
    std::int64_t end = 0;
    std::int64_t slices = 0;  // the most that any rank has
    int shard = 0;
    std::vector<std::pair<std::int64_t, Slice>> weights = {};  // each whole, after the number of slices up to its end
  };

  std::vector<Arc> arcs_;
  std::int64_t stride_ = 1;
  std::int64_t steps_a_turn_ = 1;
};

}  // namespace apex_hooks
