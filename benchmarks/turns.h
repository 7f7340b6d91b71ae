// A worker's side of overhead.py.
#pragma once

#include <cstdio>
#include <ctime>
#include <iostream>
#include <random>
#include <thread>
#include <vector>

#include <ATen/Parallel.h>
#include <unistd.h>

namespace apex_hooks::benchmarks {

/// Every job with MPI, CUDA or a data loader has a second thread. Until there is one, glibc's malloc and locks skip
/// their atomic instructions.
inline void set_up_worker(bool idle_thread = true) {
  if (idle_thread) std::thread(pause).detach();
  at::set_num_threads(1);
}

template <class TakeSteps>
void serve_turns(TakeSteps take_steps) {
  // The holes in its heap move a process's speed as much as the hooks do, so each worker gets others.
  std::mt19937 random(std::random_device{}());
  std::vector<std::vector<char>> blocks(random() % 2000);
  for (auto& block : blocks) block.resize(16 + random() % (16U << random() % 9));
  std::erase_if(blocks, [&](const auto& /*block*/) { return random() % 2 == 0; });

  constexpr int kAnswers = 3;
  for (int steps = 0; std::cin >> steps;) {
    take_steps(steps);
    dprintf(kAnswers, "%f\n", static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
  }
}

}  // namespace apex_hooks::benchmarks
