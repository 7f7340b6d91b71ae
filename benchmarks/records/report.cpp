// Times `apex-hooks report --html` on a log of a million steps, which it writes to the working directory and removes.
#include <chrono>
#include <filesystem>
#include <fstream>

#include <fmt/format.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "benchmarks/records/noisy_steps.h"
#include "plugin/records/json_line.h"

namespace apex_hooks {
namespace {

constexpr const char* kLog = "million.jsonl";
constexpr const char* kPage = "million.html";

void write_log() {
  std::ofstream log(kLog);
  const auto write = [&](const Record& record) {
    fmt::memory_buffer line;
    append_json_line(line, record, "0123abcd");
    log << std::string_view(line.data(), line.size()) << '\n';
  };
  write(samples::run());
  NoisySteps steps;
  for (int i = 0; i < 1'000'000; ++i) write(steps.next());
}

int time_report() {
  write_log();
  const char* command[] = {APEX_HOOKS_COMMAND, "report", kLog, "--html", kPage, nullptr};
  const auto start = std::chrono::steady_clock::now();
  pid_t child = 0;
  int status = 1;
  rusage used{};
  if (posix_spawn(&child, command[0], nullptr, nullptr, const_cast<char**>(command), environ) == 0) {
    wait4(child, &status, 0, &used);
  }
  const std::chrono::duration<double> wall = std::chrono::steady_clock::now() - start;
  const auto log_size = std::filesystem::file_size(kLog);
  std::filesystem::remove(kLog);
  if (status != 0) return 1;

  const auto seconds = [](timeval time) { return static_cast<double>(time.tv_sec * 1'000'000 + time.tv_usec) / 1e6; };
  fmt::print("\nlog {} MB: {:.2f} s of wall time, {:.2f} s of CPU, {} MB of memory; {} is {} kB\n",
             log_size / 1'000'000, wall.count(), seconds(used.ru_utime) + seconds(used.ru_stime),
             used.ru_maxrss * 1024 / 1'000'000, kPage, std::filesystem::file_size(kPage) / 1000);
  return 0;
}

}  // namespace
}  // namespace apex_hooks

int main() { return apex_hooks::time_report(); }  // NOLINT(bugprone-exception-escape)
