// Stands in front of MPI's start: the one moment at which all ranks are known to be waiting for each other.
#include <mpi.h>

#include "launch/preload/calls.h"

namespace {

int announced(int result) {
  const auto* watcher = apex_hooks::preload::watcher();
  if (result == MPI_SUCCESS && watcher != nullptr) watcher->mpi_started();
  return result;
}

}  // namespace

extern "C" int MPI_Init(int* argc, char*** argv) { return announced(PMPI_Init(argc, argv)); }

extern "C" int MPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  // A job asks for SERIALIZED when it calls MPI from another thread, as c10d's ProcessGroupMPI does. Ours is one more.
  const int level = required == MPI_THREAD_SERIALIZED ? MPI_THREAD_MULTIPLE : required;
  return announced(PMPI_Init_thread(argc, argv, level, provided));
}
