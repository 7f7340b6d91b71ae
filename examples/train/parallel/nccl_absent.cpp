#include <stdexcept>

#include "parallel/nccl.h"

namespace train {
namespace {

[[noreturn]] void refuse() { throw std::runtime_error("--device cuda needs a build with -DAPEX_HOOKS_WITH_NCCL=ON"); }

}  // namespace

void Nccl::use_device(int /*index*/) { refuse(); }
Nccl::Nccl(MPI_Comm /*ranks*/) { refuse(); }
void Nccl::sum(const at::Tensor& /*tensor*/) const { refuse(); }

}  // namespace train
