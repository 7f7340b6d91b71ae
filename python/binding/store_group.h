// The ranks of a torch.distributed job. They meet in its Store, so its process groups carry nothing of ours.
#pragma once

#include <memory>

#include "python/binding/store_post.h"

namespace apex_hooks::python {

struct Seat {
  Store store;
  int rank = 0;
  int size = 1;
  int world_size = 1;
};

/// Collective. Throws CheckError, naming the ranks that did not come in time.
std::unique_ptr<Group> store_group(const Seat& seat, double timeout_seconds);

}  // namespace apex_hooks::python
