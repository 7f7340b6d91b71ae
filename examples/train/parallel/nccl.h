// An NCCL communicator on the default stream, which is where LibTorch's operators run.
#pragma once

#include <memory>

#include <ATen/core/Tensor.h>
#include <mpi.h>

#include <apex_hooks/nccl.h>

namespace train {

class Nccl {
 public:
  /// Call it first. Throws in a build without NCCL.
  static void use_device(int index);

  /// Collective over `ranks`.
  explicit Nccl(MPI_Comm ranks);

  /// Enqueues an all-reduce, in place, of contiguous floats or bfloat16s.
  void sum(const at::Tensor& tensor) const;

  ncclComm* get() const { return comm_.get(); }

 private:
  std::shared_ptr<ncclComm> comm_;
};

}  // namespace train
