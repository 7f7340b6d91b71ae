// What attach() would learn in collective calls. A job that was never edited has no place where its ranks can safely
// wait for each other, so each rank sends this along with a step.
#pragma once

#include <cstdint>
#include <string>

#include "distributed/startup/hardware.h"

namespace apex_hooks::preload {

/// The weights that a rank's optimizers hold.
struct Weights {
  std::int64_t elements = 0;
  std::int64_t trainable = 0;
  std::int64_t bytes = 0;
  std::uint64_t fingerprint = 0;

  bool operator==(const Weights&) const = default;
};

struct Survey {
  int rank = 0;
  std::int64_t step = 0;
  bool step_is_whole = true;  // if not, it was under way before the counting began, and is booked as start-up
  std::string device = {};
  Seat seat = {};
  Weights weights = {};

  template <class Archive>
  void serialize(Archive& archive, unsigned /*version*/) {
    archive & rank & step & step_is_whole & device;
    archive & seat.machine & seat.cpus & seat.cores & seat.threads & seat.gpus;
    archive & weights.elements & weights.trainable & weights.bytes & weights.fingerprint;
  }
};

}  // namespace apex_hooks::preload
