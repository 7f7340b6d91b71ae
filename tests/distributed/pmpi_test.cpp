// The bytes that the PMPI library books for calls whose arguments mean something else on each rank. Needs 3 ranks.
#include <array>

#include <gtest/gtest.h>

#include "distributed/mpi/communicator.h"
#include "distributed/pmpi/activity.h"

namespace apex_hooks {
namespace {

class Pmpi : public ::testing::Test {
 protected:
  static void SetUpTestSuite() {
    MPI_Init(nullptr, nullptr);
    find_mpi_activity()->trainer = std::this_thread::get_id();
  }
  static void TearDownTestSuite() { MPI_Finalize(); }

  static std::int64_t take_bytes() { return find_mpi_activity()->bytes.exchange(0); }

  const int rank = rank_in(MPI_COMM_WORLD);
  std::array<float, 8> in{};
  std::array<float, 8> out{};
};

TEST_F(Pmpi, TheLastStageOfAPipelineSendsNothing) {
  const int next = rank == 2 ? MPI_PROC_NULL : rank + 1;
  const int previous = rank == 0 ? MPI_PROC_NULL : rank - 1;
  MPI_Sendrecv(in.data(), 8, MPI_FLOAT, next, 0, out.data(), 8, MPI_FLOAT, previous, 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
  EXPECT_EQ(take_bytes(), rank == 2 ? 0 : 32);
  MPI_Sendrecv_replace(in.data(), 8, MPI_FLOAT, next, 0, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  EXPECT_EQ(take_bytes(), rank == 2 ? 0 : 32);
}

TEST_F(Pmpi, ScansCount) {
  MPI_Scan(in.data(), out.data(), 3, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  MPI_Exscan(in.data(), out.data(), 2, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  EXPECT_EQ(take_bytes(), 4 * (3 + 2));
}

TEST_F(Pmpi, AServerAndItsWorkersLeaveOutTheArgumentsThatTheyDoNotUse) {
  const bool serves = rank == 0;
  MPI_Comm side = MPI_COMM_NULL;
  MPI_Comm between = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, serves ? 0 : 1, 0, &side);
  MPI_Intercomm_create(side, 0, MPI_COMM_WORLD, serves ? 1 : 0, 0, &between);
  const int root = serves ? MPI_ROOT : 0;

  const std::array counts = {2, 2};
  const std::array starts = {0, 2};
  MPI_Scatterv(in.data(), serves ? counts.data() : nullptr, serves ? starts.data() : nullptr, MPI_FLOAT, out.data(), 2,
               MPI_FLOAT, root, between);
  EXPECT_EQ(take_bytes(), serves ? 16 : 0);
  MPI_Reduce(in.data(), out.data(), 8, MPI_FLOAT, MPI_SUM, root, between);
  EXPECT_EQ(take_bytes(), serves ? 0 : 32);
}

}  // namespace
}  // namespace apex_hooks
