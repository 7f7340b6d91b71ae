#pragma once

#include <mpi.h>

#include <apex_hooks/layout.h>

namespace apex_hooks::testing {

/// Lets a back end that is built on MPI take over the layout's connection. Collective over `job`.
void connect(Layout& layout, MPI_Comm job);

}  // namespace apex_hooks::testing
