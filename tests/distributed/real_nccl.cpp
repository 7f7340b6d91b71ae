// NCCL itself, with every rank on GPU 0.
#include <cstdlib>
#include <string>

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>
#include <nccl.h>

#include <apex_hooks/nccl.h>

#include "tests/distributed/mpi_ranks.h"

namespace apex_hooks::testing {

void connect(Layout& layout, MPI_Comm job) {
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(job, &rank);
  MPI_Comm_size(job, &size);
  setenv("NCCL_HOSTID", std::to_string(rank).c_str(), 1);  // NCCL refuses two ranks of one host on one GPU

  ncclUniqueId id{};
  if (rank == 0) {
    ASSERT_EQ(ncclGetUniqueId(&id), ncclSuccess);
  }
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, job);
  cudaStream_t stream = nullptr;
  ncclComm_t communicator = nullptr;
  ASSERT_EQ(cudaStreamCreate(&stream), cudaSuccess);
  ASSERT_EQ(ncclCommInitRank(&communicator, size, id, rank), ncclSuccess);
  use_nccl(layout, communicator, stream);
}

}  // namespace apex_hooks::testing
