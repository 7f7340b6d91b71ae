#pragma once

#include <mpi.h>

#include "distributed/group.h"

namespace apex_hooks {

/// Collective: a communicator of our own, with the ranks of `job`. `group` is only used to wait.
///
/// Without a name service there was no roll call, so here too absent ranks are named and the job is aborted.
MPI_Comm duplicate(MPI_Comm job, Group& group, double timeout_seconds);

}  // namespace apex_hooks
