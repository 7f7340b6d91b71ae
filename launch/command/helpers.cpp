// The subcommands that are programs of their own, so that the command itself need not load MPI.
#include <algorithm>
#include <filesystem>
#include <system_error>
#include <vector>

#include <unistd.h>

#include "launch/command/command.h"

namespace apex_hooks::command {
namespace {

[[noreturn]] void become_helper(const char* name, Arguments arguments) {
  std::vector<std::string> words = {std::filesystem::read_symlink("/proc/self/exe").replace_filename(name)};
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });
  execvp(argv[0], argv.data());
  throw std::system_error(errno, std::generic_category(), "cannot run " + words[0]);
}

}  // namespace

int check(Arguments arguments) { become_helper("apex-hooks-check", arguments); }

int run(Arguments arguments) { become_helper("apex-hooks-run", arguments); }

}  // namespace apex_hooks::command
