// What the hooks cost once there are other ranks.
//
//   mpirun -np 2 across_ranks step       step() after each real training step, with rank 1 on time and then late
//   mpirun -np 2 across_ranks memory     the heap over a million steps
//   mpirun -np 8 across_ranks startup    attach() with 10,000 and with 100,000 tensors on each rank
//
// It takes the --apex-* flags. Without --apex-log, the log goes to /dev/null.
#include <algorithm>
#include <numeric>
#include <thread>

#include <ATen/Parallel.h>
#include <ATen/ops/full.h>
#include <ATen/ops/mm.h>
#include <fmt/format.h>
#include <malloc.h>
#include <mpi.h>

#include <apex_hooks/apex_hooks.h>

#include "benchmarks/workloads.h"
#include "common/clock.h"

namespace apex_hooks::benchmarks {
namespace {

void time_steps(const Options& options, int rank, bool rank_1_is_late) {
  const Workload workload = make_workload("decoder", at::kCPU);
  Hooks hooks = attach(*workload.model, options);
  std::vector<double> costs;
  double training = 0;
  for (int step = 0; step < 3000; ++step) {
    if (rank_1_is_late && rank == 1) std::this_thread::sleep_for(std::chrono::milliseconds(3));
    const double start = now();
    const at::Tensor loss = workload.step();
    const double trained = now();
    hooks.step({.tokens = 32, .loss = loss});
    costs.push_back(now() - trained);
    training += trained - start;
  }
  std::ranges::sort(costs);
  fmt::print("rank {}, rank 1 {}: step() takes {:.1f} us (median), {:.1f} us (99th percentile), {:.2f}% of training\n",
             rank, rank_1_is_late ? "late" : "on time", costs[costs.size() / 2] * 1e6,
             costs[costs.size() * 99 / 100] * 1e6, 100 * std::reduce(costs.begin(), costs.end()) / training);
}

void watch_memory(const Options& options, int rank) {
  const at::Tensor weight = at::full({4, 4}, 1.0);
  Hooks hooks = attach({{"weight", weight}}, options);
  double most = 0;
  for (int step = 1, shown = 1000; step <= 1'000'000; ++step) {
    at::mm(weight, weight);
    hooks.log("lr", 0.1);
    hooks.step({.tokens = 32, .loss = 1.0});
    MPI_Barrier(MPI_COMM_WORLD);
    if (step % 1000 != 0) continue;
    const auto heap = mallinfo2();
    const double megabytes = static_cast<double>(heap.uordblks + heap.hblkhd) / 1e6;
    most = std::max(most, megabytes);
    if (step != shown) continue;
    shown *= 10;
    fmt::print("rank {}, step {:>7}: {:.1f} MB in use, at most {:.1f} MB so far\n", rank, step, megabytes, most);
  }
}

void time_startup(const Options& options, int rank, int tensors) {
  std::vector<Model::Part> parts;
  parts.reserve(tensors);
  for (int i = 0; i < tensors; ++i) parts.emplace_back(fmt::format("blocks.{}.weight", i), at::full({16}, 0.5 * i));
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = now();
  const Hooks hooks = attach(Model(std::move(parts)), options);
  const double seconds = now() - start;
  if (rank == 0) fmt::print("{:>7} tensors: {:.2f} s, {:.1f} us each\n", tensors, seconds, seconds / tensors * 1e6);
}

}  // namespace
}  // namespace apex_hooks::benchmarks

// NOLINTNEXTLINE(bugprone-exception-escape)
int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  at::set_num_threads(1);
  auto options = apex_hooks::Options::parse(argc, argv);
  options.enabled = options.quiet = true;
  options.skip = {"cores", "straggler", "slowdown"};
  if (options.log.empty()) options.log = "/dev/null";
  const std::string_view what = argc > 1 ? argv[1] : "step";
  if (what == "memory") {
    apex_hooks::benchmarks::watch_memory(options, rank);
  } else if (what == "startup") {
    for (const int tensors : {1, 10'000, 100'000}) apex_hooks::benchmarks::time_startup(options, rank, tensors);
  } else {
    for (const bool late : {false, true}) apex_hooks::benchmarks::time_steps(options, rank, late);
  }
  MPI_Finalize();
}
