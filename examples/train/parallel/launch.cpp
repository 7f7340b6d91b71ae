#include "parallel/launch.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>
#include <string>

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/Parallel.h>
#include <fmt/format.h>
#include <mpi.h>
#include <sched.h>

#include "parallel/nccl.h"
#include "settings.h"

namespace train {
namespace {

/// The ranks on this host.
MPI_Comm host() {
  static const MPI_Comm kHost = [] {
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm);
    return comm;
  }();
  return kHost;
}

std::string host_name() {
  std::array<char, MPI_MAX_PROCESSOR_NAME> name{};
  int length = 0;
  MPI_Get_processor_name(name.data(), &length);
  return name.data();
}

int reduce_over_world(int value, MPI_Op operation) {
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, operation, MPI_COMM_WORLD);
  return value;
}

/// A core that n ranks may run on counts 1/n to each.
int share_of_cores() {
  cpu_set_t mine{};
  sched_getaffinity(0, sizeof mine, &mine);
  std::array<int, CPU_SETSIZE> users{};
  for (int core = 0; core < CPU_SETSIZE; ++core) users[core] = CPU_ISSET(core, &mine) ? 1 : 0;
  MPI_Allreduce(MPI_IN_PLACE, users.data(), CPU_SETSIZE, MPI_INT, MPI_SUM, host());

  double share = 1e-6;  // so that three thirds do not round down
  for (int core = 0; core < CPU_SETSIZE; ++core) share += CPU_ISSET(core, &mine) ? 1.0 / users[core] : 0;
  return static_cast<int>(share);
}

}  // namespace

int world_rank() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

int world_size() {
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  return size;
}

const char* cause_of(const std::exception& error) {
  const auto* from_torch = dynamic_cast<const c10::Error*>(&error);
  return from_torch ? from_torch->what_without_backtrace() : error.what();
}

void together(const std::function<void()>& work) {
  int status = 0;
  std::optional<std::string> message;
  try {
    work();
  } catch (const Help& help) {
    message = help.what();
  } catch (const std::exception& error) {
    message = fmt::format("train: {}\n", cause_of(error));
    status = dynamic_cast<const UsageError*>(&error) ? 2 : 1;
  }
  const int stopped = reduce_over_world(message ? 1 : 0, MPI_SUM);
  if (stopped == 0) return;

  const int first = reduce_over_world(message ? world_rank() : world_size(), MPI_MIN);
  if (world_rank() == first) {
    if (stopped < world_size()) {
      *message += fmt::format("  where: rank {} on {} ({} of {} ranks)\n", first, host_name(), stopped, world_size());
    }
    fmt::print(status == 0 ? stdout : stderr, "{}", *message);
  }
  MPI_Bcast(&status, 1, MPI_INT, first, MPI_COMM_WORLD);
  throw Stopped{status};
}

void choose_threads() {
  // One count for all ranks: how an operator rounds can depend on it, and copies of a weight must stay identical.
  const int threads = reduce_over_world(std::clamp(share_of_cores(), 1, at::get_num_threads()), MPI_MIN);
  if (std::getenv("OMP_NUM_THREADS") == nullptr) at::set_num_threads(threads);
}

c10::Device choose_device(bool cuda) {
  int local_rank = 0;
  MPI_Comm_rank(host(), &local_rank);
  const int on_gpus = reduce_over_world(cuda ? 1 : 0, MPI_SUM);
  c10::Device device = c10::kCPU;
  together([&] {
    if (!cuda) return;
    if (on_gpus < world_size()) throw UsageError("only some ranks were given --device cuda");
    TORCH_CHECK(at::hasCUDA(), "--device cuda needs a CUDA build of LibTorch and a visible GPU");
    device = {c10::kCUDA, static_cast<c10::DeviceIndex>(local_rank % at::accelerator::deviceCount())};
    at::accelerator::setDeviceIndex(device.index());
    Nccl::use_device(device.index());
  });
  return device;
}

}  // namespace train
