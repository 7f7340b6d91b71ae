// A job for run_overhead.py to watch from outside. For each line that it reads, it takes some steps and prints the CPU
// seconds of one, over all its threads.
#include <cstdio>
#include <ctime>
#include <thread>

#include <ATen/Parallel.h>
#include <unistd.h>

#include "benchmarks/workloads.h"

// NOLINTNEXTLINE(bugprone-exception-escape)
int main(int argc, char** argv) {
  constexpr int kSteps = 320;   // about as long as the sinks' period
  std::thread(pause).detach();  // see overhead.cpp
  at::set_num_threads(1);
  const auto workload = apex_hooks::benchmarks::make_workload(argc > 1 ? argv[1] : "transformer", at::kCPU);
  while (std::getchar() != EOF) {
    const std::clock_t start = std::clock();
    for (int step = 0; step < kSteps; ++step) workload.step();
    std::printf("%.9f\n", static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC / kSteps);
    std::fflush(stdout);
  }
}
