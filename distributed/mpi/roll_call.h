#pragma once

#include <mpi.h>

#include <apex_hooks/finding.h>

namespace apex_hooks {

/// Waits until every rank of `job` has come here, and otherwise names the absent ones and aborts.
///
/// It goes through MPI's name service and sends nothing on `job`, because a rank that skips the hooks would pair our
/// traffic with its own. Where there is no name service it returns at once.
void call_the_roll(MPI_Comm job, double timeout_seconds);

/// Prints `finding` from this rank and ends the whole job.
[[noreturn]] void abort_job(MPI_Comm job, const Finding& finding);

}  // namespace apex_hooks
