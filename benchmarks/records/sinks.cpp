// The CPU time from a completed step to its written line, with a step every 1.5 ms that leaves the caches cold.
// The console writes to stdout, so the results go to stderr.
#include <algorithm>
#include <ctime>
#include <filesystem>
#include <random>

#include <fmt/format.h>

#include "common/clock.h"
#include "distributed/steps/relay.h"
#include "plugin/steps/chronicle.h"

namespace apex_hooks {
namespace {

constexpr int kStepsAtATime = 64;  // as a running job completes them
constexpr int kSteps = 100 * kStepsAtATime;
constexpr double kStepSeconds = 1.5e-3;

double microseconds(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) * 1e6 + static_cast<double>(time.tv_nsec) / 1e3;
}

double own_cpu() { return microseconds(CLOCK_THREAD_CPUTIME_ID); }
double other_threads_cpu() { return microseconds(CLOCK_PROCESS_CPUTIME_ID) - own_cpu(); }

// The measured figures use all 17 digits.
Sample sample_of(std::int64_t step, double noise) {
  const double seconds = kStepSeconds * noise;
  return {.first_step = step,
          .last_step = step,
          .devices = 1,
          .seconds = seconds,
          .ended = unix_time(),
          .tokens = {32, 32},
          .loss = LossMean::of(3 * noise, 32, {}),
          .flops = {.forward = 7'340'032, .backward = 14'680'064, .masked = 786'432},
          .at_peak = {.model = 2e-4, .masked = 7e-6},
          .rank_seconds = seconds};
}

// Stands in for training: it works through more memory than a core's own caches hold.
void train_until(double end) {
  static std::vector<char> memory(std::size_t{8} << 20);
  while (now() < end) std::ranges::fill(memory, static_cast<char>(memory.front() + 1));
}

void time_steps(std::string_view name, const SinkOptions& sinks) {
  const std::unique_ptr<Group> group = single_group();
  const Inspector inspector(*group, {.skip = {"slowdown"}}, sinks);
  Chronicle chronicle(inspector, nullptr, true);
  Relay relay(*group, [&](const Sample& sample) { chronicle.add(sample); });
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same input every time
  std::normal_distribution<double> noise(1, 0.02);

  double training_thread = 0;
  const double others_before = other_threads_cpu();
  for (std::int64_t step = 0; step < kSteps;) {
    std::vector<Sample> samples(kStepsAtATime);
    std::ranges::generate(samples, [&] { return sample_of(++step, noise(random)); });
    train_until(now() + (kStepsAtATime * kStepSeconds));
    const double start = own_cpu();
    for (Sample& sample : samples) relay.add(std::move(sample));
    relay.exchange();
    training_thread += own_cpu() - start;
  }
  fmt::print(stderr, "{:<16} {:.2f} us a step on the training thread, {:.2f} us on the sinks'\n", name,
             training_thread / kSteps, (other_threads_cpu() - others_before) / kSteps);
}

}  // namespace
}  // namespace apex_hooks

int main() {  // NOLINT(bugprone-exception-escape)
  using apex_hooks::time_steps;
  std::string folder = std::filesystem::temp_directory_path() / "apex-hooks-XXXXXX";
  std::filesystem::current_path(mkdtemp(folder.data()));
  time_steps("log and console", {.log_path = "run.jsonl"});
  time_steps("every sink", {.log_path = "run.jsonl",
                            .tensorboard = "tb",
                            .prometheus = "run.prom",
                            .callbacks = {[](const auto& /*record*/) {}}});
  for (const std::filesystem::path& file : std::filesystem::directory_iterator("tb")) std::filesystem::remove(file);
  // Not remove_all(): PyPI's LibTorch exports one of its own, which crashes.
  for (const char* path : {"tb", "run.jsonl", "run.prom", folder.c_str()}) std::filesystem::remove(path);
}
