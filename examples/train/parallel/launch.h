// What the ranks settle before there is a model: whether all of them can start, and on what hardware.
#pragma once

#include <exception>
#include <functional>

#include <c10/core/Device.h>

namespace train {

int world_rank();
int world_size();

/// Its message, without LibTorch's stack trace.
const char* cause_of(const std::exception& error);

/// Thrown on every rank once the cause has been printed.
struct Stopped {
  int status = 1;
};

/// Collective. If `work` throws on any rank, the first such rank prints why, and all throw Stopped.
void together(const std::function<void()>& work);

/// Collective. Unless OMP_NUM_THREADS is set, starts no more threads than a rank's share of its host's cores.
void choose_threads();

/// Collective. A host's ranks take its GPUs in turn.
c10::Device choose_device(bool cuda);

}  // namespace train
