// Which cores and GPUs the ranks use, and how many of them use each.
#pragma once

#include <string>
#include <vector>

#include "distributed/startup/assembly.h"

namespace apex_hooks {

/// What one rank runs on.
struct Seat {
  std::string machine = {};     // the same for host names that share a kernel, as containers do
  std::vector<int> cpus = {};   // that it may run on, sorted
  std::vector<int> cores = {};  // the physical cores of those
  int threads = 1;
  std::vector<std::string> gpus = {};  // their UUIDs
};

/// This process's, apart from `threads` and `gpus`.
Seat find_seat();

/// Hardware::devices(), for one who holds every rank's seat.
double devices_under(const std::vector<Seat>& seats);

class Hardware {
 public:
  /// Collective.
  Hardware(Assembly& assembly, const Seat& seat);

  /// How many devices this rank has to itself: a fraction of a GPU, or some number of cores.
  double share() const { return share_; }

  /// The shares of all ranks.
  double devices() const { return devices_; }

  /// The same on every rank.
  const Findings& shared_gpus() const { return shared_gpus_; }

  /// This rank's own.
  const Findings& crowded_cores() const { return crowded_cores_; }

 private:
  double share_ = 1;
  double devices_ = 1;
  Findings shared_gpus_;
  Findings crowded_cores_;
};

}  // namespace apex_hooks
