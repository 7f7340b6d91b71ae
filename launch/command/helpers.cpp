// The subcommands that are programs of their own, so that the command itself need not load MPI.
#include <filesystem>
#include <vector>

#include "launch/command/command.h"

namespace apex_hooks::command {
namespace {

[[noreturn]] void become_helper(const char* name, Arguments arguments) {
  std::vector<std::string> words = {std::filesystem::read_symlink("/proc/self/exe").replace_filename(name)};
  words.insert(words.end(), arguments.begin(), arguments.end());
  become(std::move(words));
}

}  // namespace

int check(Arguments arguments) { become_helper("apex-hooks-check", arguments); }

int run(Arguments arguments) { become_helper("apex-hooks-run", arguments); }

}  // namespace apex_hooks::command
