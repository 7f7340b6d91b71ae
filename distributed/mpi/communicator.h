// Questions to a communicator. They use the profiling names, so that the PMPI library can ask them too.
#pragma once

#include <mpi.h>

namespace apex_hooks {

inline int rank_in(MPI_Comm communicator) {
  int rank = 0;
  PMPI_Comm_rank(communicator, &rank);
  return rank;
}

inline int size_of(MPI_Comm communicator) {
  int size = 0;
  PMPI_Comm_size(communicator, &size);
  return size;
}

}  // namespace apex_hooks
