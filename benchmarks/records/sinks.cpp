// What a step's record costs when one is published every millisecond: on the training thread, and on the sinks'.
// The console writes to stdout, so the results go to stderr.
#include <algorithm>
#include <ctime>
#include <filesystem>
#include <thread>

#include <fmt/format.h>

#include "benchmarks/records/noisy_steps.h"
#include "plugin/records/json_line.h"
#include "plugin/records/publisher.h"

namespace apex_hooks {
namespace {

constexpr int kSteps = 5000;

double microseconds(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) * 1e6 + static_cast<double>(time.tv_nsec) / 1e3;
}

double other_threads_cpu() { return microseconds(CLOCK_PROCESS_CPUTIME_ID) - microseconds(CLOCK_THREAD_CPUTIME_ID); }

void time_formatting() {
  NoisySteps steps;
  std::vector<Record> records(kSteps);
  std::ranges::generate(records, [&] { return steps.next(); });
  fmt::memory_buffer line;
  const double start = microseconds(CLOCK_THREAD_CPUTIME_ID);
  for (const Record& record : records) {
    line.clear();
    append_json_line(line, record, "0123abcd");
  }
  fmt::print(stderr, "formatting a line of {} bytes: {:.2f} us\n", line.size(),
             (microseconds(CLOCK_THREAD_CPUTIME_ID) - start) / kSteps);
}

void time_publishing(std::string_view name, const SinkOptions& options) {
  Publisher publisher(options);
  NoisySteps steps;
  std::vector<double> costs(kSteps);
  const double cpu = other_threads_cpu();
  for (double& cost : costs) {
    StepRecord step = steps.next();
    const double start = microseconds(CLOCK_MONOTONIC);
    publisher.publish(std::move(step));
    cost = microseconds(CLOCK_MONOTONIC) - start;
    while (microseconds(CLOCK_MONOTONIC) < start + 1000) std::this_thread::yield();
  }
  publisher.flush(std::chrono::seconds(60));
  const double background = (other_threads_cpu() - cpu) / kSteps;
  std::ranges::sort(costs);
  fmt::print(stderr, "{:<18} publish(): median {:.2f} us, 99th percentile {:.2f} us; sinks' CPU: {:.2f} us a step\n",
             name, costs[kSteps / 2], costs[kSteps * 99 / 100], background);
}

}  // namespace
}  // namespace apex_hooks

int main() {  // NOLINT(bugprone-exception-escape)
  using apex_hooks::time_publishing;
  std::string folder = std::filesystem::temp_directory_path() / "apex-hooks-XXXXXX";
  std::filesystem::current_path(mkdtemp(folder.data()));
  apex_hooks::time_formatting();
  time_publishing("log and console", {});
  time_publishing("every sink", {.tensorboard = "tb", .prometheus = "run.prom", .callbacks = {[](const auto&) {}}});
  std::filesystem::remove_all(folder);
}
