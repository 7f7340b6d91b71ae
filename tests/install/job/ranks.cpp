// Uses every library that a job can link: one step of one matmul and one barrier.
#include <ATen/ops/ones.h>
#include <mpi.h>

#include <apex_hooks/apex_hooks.h>
#include <apex_hooks/nccl.h>

int main(int argc, char** argv) {
  apex_hooks::init_mpi(argc, argv);
  apex_hooks::Layout layout;
  if (argc == 1) apex_hooks::use_nccl(layout, nullptr, nullptr);  // linked, and not run: it needs a GPU
  const at::Tensor weight = at::ones({4, 4});
  auto hooks = apex_hooks::attach({{"weight", weight}}, apex_hooks::Options::parse(argc, argv), layout);
  weight.mm(weight);
  MPI_Barrier(MPI_COMM_WORLD);
  hooks.step();
}
