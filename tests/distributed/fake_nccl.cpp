// The NCCL and CUDA calls that the NCCL group makes, over MPI. As on a GPU, a call only queues its work: the stream
// moves when it is queried, and a non-blocking communicator queues a reduction only after it has been polled.
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <utility>

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>
#include <nccl.h>

#include <apex_hooks/nccl.h>

#include "common/clock.h"
#include "distributed/steps/relay.h"
#include "tests/distributed/mpi_ranks.h"
#include "tests/distributed/ranks.h"

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
struct ncclComm {
  MPI_Comm ranks;
  std::function<bool()> unqueued = {};
};

namespace {
std::deque<std::function<bool()>> stream;  // each is called until it returns true
int reductions = 0;
}  // namespace

cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
cudaError_t cudaSetDevice(int /*device*/) { return cudaSuccess; }
cudaError_t cudaMalloc(void** memory, size_t bytes) { return *memory = std::calloc(bytes, 1), cudaSuccess; }
cudaError_t cudaMallocHost(void** memory, size_t bytes) { return cudaMalloc(memory, bytes); }
cudaError_t cudaFree(void* memory) { return std::free(memory), cudaSuccess; }
cudaError_t cudaFreeHost(void* memory) { return cudaFree(memory); }
const char* cudaGetErrorString(cudaError_t /*error*/) { return "fake"; }

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/, cudaStream_t /*on*/) {
  stream.emplace_back([=] { return std::memcpy(to, from, bytes) != nullptr; });
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t /*on*/) {
  if (!stream.empty() && stream.front()()) stream.pop_front();
  return stream.empty() ? cudaSuccess : cudaErrorNotReady;
}

ncclResult_t ncclGetVersion(int* version) { return *version = 22809, ncclSuccess; }
ncclResult_t ncclCommCount(ncclComm_t comm, int* count) { return MPI_Comm_size(comm->ranks, count), ncclSuccess; }
ncclResult_t ncclCommCuDevice(ncclComm_t /*comm*/, int* device) { return *device = 0, ncclSuccess; }
const char* ncclGetErrorString(ncclResult_t /*result*/) { return "fake"; }

ncclResult_t ncclAllReduce(const void* /*in*/, void* out, size_t count, ncclDataType_t type, ncclRedOp_t operation,
                           ncclComm_t comm, cudaStream_t /*on*/) {
  if (type != ncclInt64 || operation != ncclSum) return ncclInvalidArgument;
  ++reductions;
  comm->unqueued = [=, request = MPI_REQUEST_NULL]() mutable {
    if (request == MPI_REQUEST_NULL) {
      MPI_Iallreduce(MPI_IN_PLACE, out, static_cast<int>(count), MPI_INT64_T, MPI_SUM, comm->ranks, &request);
    }
    int done = 0;
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    return done != 0;
  };
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  *state = comm->unqueued ? ncclInProgress : ncclSuccess;
  if (comm->unqueued) stream.push_back(std::exchange(comm->unqueued, {}));
  return ncclSuccess;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

namespace apex_hooks::testing {

void connect(Layout& layout, MPI_Comm job) {
  static std::deque<ncclComm> communicators;
  use_nccl(layout, &communicators.emplace_back(ncclComm{job}), nullptr);
}

namespace {

TEST(Nccl, L3StepsNeverTouchTheJobsCommunicator) {
  on_ranks(2, [](Group& group) {
    int delivered = 0;
    Relay relay(group, [&](const Sample& sample) { delivered += sample.ranks == 2 ? 1 : 0; });
    const int before = reductions;
    for (int step = 1; step <= 100; ++step) {
      const auto log = [&] {
        relay.add({.first_step = step, .last_step = step});
        relay.exchange();
      };
      std::array<std::int64_t, 1> value = {group.rank() + 1};
      if (group.rank() == 0) log();
      ASSERT_TRUE(group.sum(value, now() + kTimeout));  // the job's own all-reduce
      if (group.rank() == 1) log();
      EXPECT_EQ(value[0], 1 + 2);
    }
    relay.finish({}, kTimeout);
    EXPECT_EQ(reductions - before, 100);
    EXPECT_EQ(delivered, group.rank() == 0 ? 100 : 0);
    EXPECT_EQ(group.versions().at("nccl"), "2.28.9");
  });
}

TEST(Nccl, AStuckStreamEndsAtTheDeadline) {
  on_ranks(1, [](Group& group) {
    stream.emplace_back([] { return false; });
    std::array<std::int64_t, 1> value = {1};
    EXPECT_FALSE(group.sum(value, now() + 0.05));
    stream.clear();
  });
}

}  // namespace
}  // namespace apex_hooks::testing
