// Takes the place of the NCCL back end in a build without it.
#include <apex_hooks/finding.h>
#include <apex_hooks/nccl.h>

namespace apex_hooks {

void use_nccl(Layout& /*layout*/, ncclComm* /*communicator*/, CUstream_st* /*stream*/) {
  throw CheckError(
      Finding{.what = "this build of apex-hooks has no NCCL", .fix = "configure it with -DAPEX_HOOKS_WITH_NCCL=ON"});
}

}  // namespace apex_hooks
