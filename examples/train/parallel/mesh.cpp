#include "parallel/mesh.h"

#include "parallel/launch.h"

namespace train {
namespace {

/// How far this rank is from the first of the `size` ranks, `stride` apart, that it lies among.
int offset(int size, int stride) { return world_rank() / stride % size * stride; }

int data_offset(const Degrees& of) { return offset(of.data, of.pipeline * of.expert * of.tensor); }
int pipeline_offset(const Degrees& of) { return offset(of.pipeline, of.expert * of.tensor); }
int expert_offset(const Degrees& of) { return offset(of.expert, of.tensor); }
int tensor_offset(const Degrees& of) { return offset(of.tensor, 1); }

/// A group is told from the others by its first rank.
Group group_from(int offset) { return Group(world_rank() - offset); }

}  // namespace

Mesh::Mesh(const Degrees& degrees, c10::Device device, apex_hooks::Hooks& hooks)
    : device(device),
      fsdp(degrees.fsdp),
      world(group_from(world_rank())),
      data(group_from(data_offset(degrees))),
      pipeline(group_from(pipeline_offset(degrees))),
      expert(group_from(expert_offset(degrees))),
      tensor(group_from(tensor_offset(degrees))),
      replicas(group_from(data_offset(degrees) + expert_offset(degrees))),
      ends(group_from(last_stage() ? pipeline_offset(degrees) : 0)) {
  together([&] {
    if (device.is_cuda()) world.use_nccl(hooks);
  });
  if (!device.is_cuda()) return;
  for (Group* group : {&data, &tensor, &replicas, &ends}) {
    if (group->size() == world.size()) {
      group->share_nccl(world);
    } else if (group->size() > 1) {
      group->use_nccl(hooks);
    }
  }
}

}  // namespace train
