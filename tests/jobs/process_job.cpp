// A job that makes no MPI call, and so has MPI only through the hooks.
#include <csignal>
#include <thread>

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/ones.h>
#include <ATen/record_function.h>
#include <fmt/format.h>

#include <apex_hooks/apex_hooks.h>

#include "tests/jobs/plant.h"

namespace {

void print_registrations() {
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    if (dispatcher.findOp(name)->dumpState().find("apex-hooks") != std::string::npos) fmt::print("{}\n", name.name);
  }
  if (at::hasCallbacks()) fmt::print("RecordFunction\n");
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape)
int main(int argc, char** argv) {
  const apex_hooks::testing::Plant plant(argv);
  auto hooks = apex_hooks::attach({{"weight", at::ones({4})}}, apex_hooks::Options::parse(argc, argv));
  if (plant("registrations")) print_registrations();
  if (plant("hangup")) std::raise(SIGHUP);
  if (plant("exit")) std::exit(0);
  if (plant.about("exit")) std::this_thread::sleep_for(std::chrono::seconds(7));  // it saves a checkpoint
  fmt::print("rank {} is done\n", plant.rank());
}
