// Under mpirun. Each test runs on the first ranks of the world, as a job that is a part of it does.
#include "tests/distributed/mpi_ranks.h"

#include <map>

#include <gtest/gtest.h>

#include <apex_hooks/mpi.h>

#include "tests/distributed/ranks.h"

namespace apex_hooks::testing {

void on_ranks(int size, const std::function<void(Group&)>& body) {
  int rank = 0;
  int world = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &world);
  if (size > world) GTEST_SKIP() << "needs " << size << " ranks";

  static std::map<int, Layout> layouts;
  if (!layouts.contains(size)) {
    MPI_Comm job = MPI_COMM_NULL;
    MPI_Comm_split(MPI_COMM_WORLD, rank < size ? 0 : MPI_UNDEFINED, rank, &job);
    Layout& layout = layouts[size] = layout_of(job);
    if (rank < size) connect(layout, job);
  }
  if (rank < size) body(*layouts[size].connection.open(kTimeout));
}

}  // namespace apex_hooks::testing

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  ::testing::InitGoogleTest(&argc, argv);
  const int status = RUN_ALL_TESTS();
  MPI_Finalize();
  return status;
}
