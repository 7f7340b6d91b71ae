// Runs a test's body on several ranks. Each back end's test program has its own definition.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/holding.h"
#include "distributed/group.h"
#include "distributed/startup/assembly.h"

namespace apex_hooks::testing {

inline constexpr double kTimeout = 60;

/// Skips the test if the back end has fewer ranks.
void on_ranks(int size, const std::function<void(Group&)>& body);

/// Ranks 0-3 are on host n0, ranks 4-7 on n1. The tree is narrow, so that few ranks make several levels.
inline void in_assembly(int size, const std::function<void(Assembly&)>& body) {
  on_ranks(size, [&](Group& group) {
    Assembly assembly(group, kTimeout, "n" + std::to_string(group.rank() / 4), /*fan_out=*/2);
    body(assembly);
  });
}

/// A float32 tensor whose bytes are told apart by `values`.
inline Holding tensor(std::string name, std::vector<std::int64_t> shape, std::uint64_t values = 0) {
  std::int64_t elements = 1;
  for (const std::int64_t size : shape) elements *= size;
  return {.name = std::move(name),
          .shape = std::move(shape),
          .dtype = "float32",
          .elements = elements,
          .bytes = 4 * elements,
          .fingerprint = values};
}

}  // namespace apex_hooks::testing
