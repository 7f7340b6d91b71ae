// Takes the place of the MPI back end in a build without it.
#include <apex_hooks/finding.h>

#include "distributed/group.h"

namespace apex_hooks {

// Under a launcher, the `launcher` check then says that the ranks cannot see each other.
std::unique_ptr<Group> world_group(double /*timeout_seconds*/) { return single_group(); }

bool whole_world_comes(double /*timeout_seconds*/) { return false; }

void start_mpi(int* /*argc*/, char*** /*argv*/) {
  throw CheckError(
      Finding{.what = "this build of apex-hooks has no MPI", .fix = "configure it with -DAPEX_HOOKS_WITH_MPI=ON"});
}

}  // namespace apex_hooks
