// A job that makes no MPI call, and so has MPI only through the hooks.
#include <csignal>
#include <thread>

#include <ATen/ops/ones.h>
#include <fmt/format.h>

#include <apex_hooks/apex_hooks.h>

#include "tests/jobs/plant.h"

// NOLINTNEXTLINE(bugprone-exception-escape)
int main(int argc, char** argv) {
  const apex_hooks::testing::Plant plant(argv);
  auto hooks = apex_hooks::attach({{"weight", at::ones({4})}}, apex_hooks::Options::parse(argc, argv));
  if (plant("hangup")) std::raise(SIGHUP);
  if (plant("exit")) std::exit(0);
  if (plant.about("exit")) std::this_thread::sleep_for(std::chrono::seconds(7));  // it saves a checkpoint
  fmt::print("rank {} is done\n", plant.rank());
}
