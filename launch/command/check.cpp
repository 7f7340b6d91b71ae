#include <filesystem>
#include <vector>

#include "launch/command/command.h"

namespace apex_hooks::command {

int check(Arguments arguments) {
  std::vector<std::string> words = {
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("apex-hooks-check")};
  words.insert(words.end(), arguments.begin(), arguments.end());
  become(std::move(words));
}

}  // namespace apex_hooks::command
