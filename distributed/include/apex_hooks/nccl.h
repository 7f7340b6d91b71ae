// Start-up reductions on a job's own NCCL communicator. Link ApexHooks::nccl.
#pragma once

#include <apex_hooks/layout.h>

// What ncclComm_t and cudaStream_t point to, so that a build without NCCL can still say what it lacks.
struct ncclComm;     // NOLINT(readability-identifier-naming)
struct CUstream_st;  // NOLINT(readability-identifier-naming)

namespace apex_hooks {

/// `communicator` holds every rank of the job. It is used on `stream`, inside collective calls to the hooks and never
/// in a step. MPI carries the rest. Throws CheckError in a build without NCCL.
void use_nccl(Layout& layout, ncclComm* communicator, CUstream_st* stream);

}  // namespace apex_hooks
