// What mpirun, srun or torchrun tell a process through its environment.
#pragma once

#include <optional>
#include <string>

namespace apex_hooks {

struct Launcher {
  int rank = 0;
  int size = 1;
  std::string size_variable;
};

/// The innermost launcher, if there is one.
std::optional<Launcher> find_launcher();

std::string host_name();

/// Writes one whole message to stderr, for when it cannot go through rank 0.
void print_from(int rank, const std::string& message);

}  // namespace apex_hooks
