// What watching a training step costs, as ratios from one interleaved run.
//
//   overhead [WORKLOAD] [cpu|cuda] [SECONDS] [THREADS]
//
// The tap cannot be taken out of a process, so each way of watching gets processes of its own. They take turns, and
// all but one are stopped, threads included. "control" is a second unwatched group: its ratio shows the noise.
//
// Unwatched processes have an idle second thread, as every job with MPI, CUDA or a data loader has: glibc's malloc
// and locks skip their atomic instructions until then. "one thread only" shows how much that is worth.
#include <algorithm>
#include <csignal>
#include <ctime>
#include <filesystem>
#include <numeric>
#include <random>
#include <thread>

#include <ATen/Parallel.h>
#include <ATen/record_function.h>
#include <fmt/format.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <torch/csrc/autograd/profiler_kineto.h>
#include <unistd.h>

#include <apex_hooks/apex_hooks.h>

#include "benchmarks/workloads.h"
#include "common/clock.h"

namespace apex_hooks::benchmarks {
namespace {

constexpr std::array<std::string_view, 7> kWatchers = {"unwatched",      "control",  "apex-hooks",     "with all sinks",
                                                       "RecordFunction", "profiler", "one thread only"};
constexpr std::size_t kCloseWatchers = 4;  // the rest are far enough from 1 to need few rounds
constexpr double kTurnSeconds = 0.4;       // as long as the sinks' period, so that each turn holds its share of it

struct Setting {
  std::string workload;
  at::Device device;
  int threads;
  std::filesystem::path folder;

  // On one core, CPU time counts the hooks' own threads and leaves out other programs.
  bool is_one_core() const { return device.is_cpu() && threads == 1; }
  double clock() const { return is_one_core() ? static_cast<double>(std::clock()) / CLOCKS_PER_SEC : now(); }
};

// The least that an observer must do to count FLOPs: be handed each operator's inputs, and look at the matmuls'.
void add_observer() {
  static thread_local volatile std::int64_t elements = 0;
  const auto observe = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    if (std::string_view(call.name()).ends_with("mm")) elements = elements + call.inputs()[1].toTensor().numel();
    return nullptr;
  };
  at::addGlobalCallback(at::RecordFunctionCallback(observe).needsInputs(true).scopes({at::RecordScope::FUNCTION}));
}

void with_profiler(const std::function<void()>& work) {
  namespace profiler = torch::autograd::profiler;
  const profiler::ProfilerConfig config(profiler::ProfilerState::KINETO, /*report_input_shapes=*/true,
                                        /*profile_memory=*/false, /*with_stack=*/false, /*with_flops=*/true);
  profiler::prepareProfiler(config, {profiler::ActivityType::CPU});
  profiler::enableProfiler(config, {profiler::ActivityType::CPU});
  work();
  profiler::disableProfiler();
}

[[noreturn]] void work_in_turns(const Setting& setting, std::string_view watcher, double& seconds_a_step) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::ignore = std::freopen("/dev/null", "w", stdout);
  if (watcher == "profiler") std::ignore = std::freopen("/dev/null", "w", stderr);
  if (watcher != "one thread only") std::thread(pause).detach();
  at::set_num_threads(setting.threads);
  const Workload workload = make_workload(setting.workload, setting.device);
  const std::string path = setting.folder / std::to_string(getpid());
  const bool all_sinks = watcher == "with all sinks";
  Hooks hooks = attach(*workload.model, {.enabled = watcher == "apex-hooks" || all_sinks,
                                         .log = path + ".jsonl",
                                         .skip = {"cores"},
                                         .tensorboard = all_sinks ? setting.folder.string() : "",
                                         .prometheus = all_sinks ? path + ".prom" : ""});
  if (watcher == "RecordFunction") add_observer();

  for (int step = 0; step < 3; ++step) hooks.step({.loss = workload.step()});  // first calls set kernels up
  for (int steps = 5;; std::raise(SIGSTOP)) {
    const auto turn = [&] {
      at::Tensor loss;
      for (int step = 0; step < steps; ++step) hooks.step({.tokens = 32, .loss = loss = workload.step()});
      loss.item<double>();  // waits for a GPU
    };
    const double start = setting.clock();
    watcher == "profiler" ? with_profiler(turn) : turn();
    seconds_a_step = (setting.clock() - start) / steps;
    steps = std::max(2, static_cast<int>(kTurnSeconds / seconds_a_step));
  }
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

using Ratios = std::array<std::vector<double>, kWatchers.size()>;

// One process for each watcher. Where its memory happens to lie moves a process's speed, so a run has many of these.
void run_generation(const Setting& setting, std::size_t watchers, double seconds, Ratios& ratios) {
  static auto* const times =
      static_cast<double*>(mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  static std::mt19937 random(std::random_device{}());
  const auto await_turn = [](pid_t worker) {
    int status = 0;
    waitpid(worker, &status, WUNTRACED);
    if (!WIFSTOPPED(status)) throw std::runtime_error("a worker died");
  };
  std::vector<pid_t> workers;
  for (std::size_t i = 0; i < watchers; ++i) {
    if (workers.emplace_back(fork()) == 0) work_in_turns(setting, kWatchers[i], times[i]);
  }
  std::ranges::for_each(workers, await_turn);

  std::vector<std::size_t> order(watchers);
  std::iota(order.begin(), order.end(), 0);
  constexpr int kWarmUpRounds = 1;
  for (auto [round, end] = std::pair(0, now() + seconds); round < kWarmUpRounds + 3 || now() < end; ++round) {
    std::ranges::shuffle(order, random);
    for (const std::size_t i : order) {
      kill(workers[i], SIGCONT);
      await_turn(workers[i]);
    }
    if (round < kWarmUpRounds) continue;
    ratios[0].push_back(times[0]);
    for (std::size_t i = 1; i < watchers; ++i) ratios[i].push_back(times[i] / times[0]);
  }
  for (const pid_t worker : workers) {
    kill(worker, SIGKILL);
    waitpid(worker, nullptr, 0);
  }
}

void run(const Setting& setting, double seconds) {
  if (setting.is_one_core()) {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
  }
  std::filesystem::create_directory(setting.folder);
  Ratios ratios;
  const double generation_seconds = setting.device.is_cpu() ? 7 : 12;
  for (const double end = now() + seconds; ratios[0].empty() || now() < end;) {
    run_generation(setting, ratios[0].empty() ? kWatchers.size() : kCloseWatchers, generation_seconds, ratios);
  }
  // Not remove_all(): PyPI's LibTorch exports one of its own, which crashes.
  for (const auto& file : std::filesystem::directory_iterator(setting.folder)) std::filesystem::remove(file);
  std::filesystem::remove(setting.folder);

  fmt::print("{} on {}: {:.3f} ms a step, median of {} rounds\n", setting.workload, setting.device.str(),
             median(ratios[0]) * 1e3, ratios[0].size());
  for (std::size_t i = 1; i < kWatchers.size(); ++i) fmt::print("  {:<16}{:.4f} x\n", kWatchers[i], median(ratios[i]));
}

}  // namespace
}  // namespace apex_hooks::benchmarks

// NOLINTNEXTLINE(bugprone-exception-escape)
int main(int argc, char** argv) {
  const auto argument = [&](int i, const char* otherwise) { return std::string(i < argc ? argv[i] : otherwise); };
  apex_hooks::benchmarks::run(
      {.workload = argument(1, "decoder"),
       .device = argument(2, "cpu"),
       .threads = std::stoi(argument(4, "1")),
       .folder = std::filesystem::temp_directory_path() / fmt::format("apex-hooks-{}", getpid())},
      std::stod(argument(3, "60")));
}
