// Layouts made from a job's own MPI communicators.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include <mpi.h>

#include <apex_hooks/layout.h>

namespace apex_hooks {

/// The job is the ranks of `job`, which may be a part of MPI_COMM_WORLD. Each axis is given by the communicator of the
/// ranks that differ from this one along that axis alone. With no axes, every rank is a data-parallel replica.
///
///   auto layout = apex_hooks::layout_of(MPI_COMM_WORLD, {{"data", data_comm}, {"tensor", tensor_comm}});
Layout layout_of(MPI_Comm job, const std::vector<std::pair<std::string, MPI_Comm>>& axes = {});

}  // namespace apex_hooks
