#include "tests/distributed/mpi_ranks.h"

namespace apex_hooks::testing {

void connect(Layout& /*layout*/, MPI_Comm /*job*/) {}

}  // namespace apex_hooks::testing
