#pragma once

#include <mpi.h>

#include "distributed/rank_set.h"

namespace apex_hooks {

/// Waits until every rank of `job` has come here, and otherwise names the absent ones and aborts.
///
/// It goes through MPI's name service and sends nothing on `job`, because a rank that skips the hooks would pair our
/// traffic with its own. Where there is no name service it returns at once.
void call_the_roll(MPI_Comm job, double timeout_seconds);

/// Names the `absent` from this rank, and ends the whole job.
[[noreturn]] void abort_for_absence(MPI_Comm job, const RankSet& absent, double timeout_seconds);

}  // namespace apex_hooks
