#include "parallel/nccl.h"

#include <exception>

#include <cuda_runtime_api.h>
#include <nccl.h>

namespace train {
namespace {

void check(ncclResult_t result) {
  TORCH_CHECK(result == ncclSuccess, "NCCL: ", ncclGetErrorString(result), ": ", ncclGetLastError(nullptr));
}

/// ncclCommDestroy waits for pending collectives, which the peers of a failing rank may never join.
void release(ncclComm* comm) { std::uncaught_exceptions() > 0 ? ncclCommAbort(comm) : ncclCommDestroy(comm); }

}  // namespace

void Nccl::use_device(int index) {
  const cudaError_t result = cudaSetDevice(index);
  TORCH_CHECK(result == cudaSuccess, "cannot use GPU ", index, ": ", cudaGetErrorString(result));
}

Nccl::Nccl(MPI_Comm ranks) {
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(ranks, &rank);
  MPI_Comm_size(ranks, &size);

  ncclUniqueId id{};
  ncclResult_t result = rank == 0 ? ncclGetUniqueId(&id) : ncclSuccess;
  MPI_Bcast(&result, sizeof result, MPI_BYTE, 0, ranks);
  check(result);
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, ranks);

  ncclComm* comm = nullptr;
  check(ncclCommInitRank(&comm, size, id, rank));
  comm_.reset(comm, release);
}

void Nccl::sum(const at::Tensor& tensor) const {
  const ncclDataType_t type = tensor.scalar_type() == at::kBFloat16 ? ncclBfloat16 : ncclFloat;
  check(ncclAllReduce(tensor.data_ptr(), tensor.data_ptr(), tensor.numel(), type, ncclSum, get(), /*stream=*/nullptr));
}

}  // namespace train
