#include "distributed/launcher.h"

#include <array>
#include <charconv>
#include <climits>
#include <cstdlib>
#include <string_view>
#include <tuple>

#include <fmt/format.h>
#include <unistd.h>

namespace apex_hooks {
namespace {

std::optional<int> number_in(const char* variable) {
  const char* value = std::getenv(variable);
  const std::string_view text = value != nullptr ? value : "";
  int number = 0;
  if (std::from_chars(text.begin(), text.end(), number).ec != std::errc{}) return std::nullopt;
  return number;
}

}  // namespace

std::optional<Launcher> find_launcher() {
  // Slurm's come last, as inner launchers inherit them. SLURM_NTASKS will not do: a batch script has it without srun.
  constexpr std::array<std::pair<const char*, const char*>, 4> kSizeAndRank = {{
      {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"},
      {"PMI_SIZE", "PMI_RANK"},
      {"WORLD_SIZE", "RANK"},
      {"SLURM_STEP_NUM_TASKS", "SLURM_PROCID"},
  }};
  for (const auto& [size_variable, rank_variable] : kSizeAndRank) {
    if (const auto size = number_in(size_variable)) {
      return Launcher{.rank = number_in(rank_variable).value_or(0), .size = *size, .size_variable = size_variable};
    }
  }
  return std::nullopt;
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), HOST_NAME_MAX);
  return name.data();
}

void print_from(int rank, const std::string& message) {
  const std::string text = fmt::format("[apex-hooks rank {}, host {}] {}\n", rank, host_name(), message);
  std::ignore = write(STDERR_FILENO, text.data(), text.size());
}

}  // namespace apex_hooks
