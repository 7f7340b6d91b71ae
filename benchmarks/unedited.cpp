// The worker of overhead.py for `apex-hooks run`, which does not link the hooks: unedited WORKLOAD
#include "benchmarks/turns.h"
#include "benchmarks/workloads.h"

// NOLINTNEXTLINE(bugprone-exception-escape)
int main(int argc, char** argv) {
  using namespace apex_hooks::benchmarks;
  if (argc != 2) return 2;
  set_up_worker();
  const Workload workload = make_workload(argv[1], at::kCPU);
  serve_turns([&](int steps) {
    for (int step = 0; step < steps; ++step) workload.step();
  });
}
