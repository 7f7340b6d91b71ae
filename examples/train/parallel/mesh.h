// The job's ranks as a grid of data x pipeline x expert x tensor, in which neighbouring ranks differ along tensor.
#pragma once

#include <c10/core/Device.h>

#include <apex_hooks/apex_hooks.h>

#include "parallel/group.h"
#include "settings.h"

namespace train {

struct Mesh {
  /// Collective. `hooks` must outlive the mesh, and may be attached later.
  Mesh(const Degrees& degrees, c10::Device device, apex_hooks::Hooks& hooks);
  Mesh(const Mesh&) = delete;
  Mesh& operator=(const Mesh&) = delete;

  bool first_stage() const { return pipeline.rank() == 0; }
  bool last_stage() const { return pipeline.rank() == pipeline.size() - 1; }

  c10::Device device;
  bool fsdp;
  Group world;

  // The ranks that differ from this one along one axis.
  Group data;
  Group pipeline;
  Group expert;
  Group tensor;

  Group replicas;  ///< along data and expert: the same part of the model, other sequences
  Group ends;      ///< the first and the last stage of this rank's pipeline, which both hold the embedding
};

}  // namespace train
