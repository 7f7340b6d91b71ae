// The one library in the job's LD_PRELOAD. Every shell and helper of the job loads it, so it defines no symbol and
// needs only libc. In a program that can be watched, it starts that program again with the libraries that do so.
//
// It runs before any other library's initialiser, so nothing of the job happens twice. That includes libc's own:
// `environ` is not set yet.
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include <dlfcn.h>
#include <link.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "launch/preload/calls.h"

namespace apex_hooks::preload {
namespace {

constexpr const char* kScout = "libapex_hooks_run_scout.so";

struct Text {
  template <class... Values>
  explicit Text(const char* format, Values... values) {
    if (asprintf(&characters, format, values...) < 0) std::abort();
  }
  ~Text() { std::free(characters); }
  Text(const Text&) = delete;

  char* characters = nullptr;
};

// The path of the loaded library with that file name, or null.
const char* loaded(const char* name) {
  const auto look = [](dl_phdr_info* library, std::size_t /*size*/, void* wanted) {
    const char*& text = *static_cast<const char**>(wanted);
    if (std::strcmp(basename(library->dlpi_name), text) != 0) return 0;
    text = library->dlpi_name;
    return 1;
  };
  return dl_iterate_phdr(look, static_cast<void*>(&name)) != 0 ? name : nullptr;
}

Text beside(const char* path, const char* name) {
  return Text("%.*s%s", static_cast<int>(basename(path) - path), path, name);
}

// Where "NAME=value" is kept, or null.
char** find_variable(char** environment, const char* name) {
  const std::size_t length = std::strlen(name);
  for (char** entry = environment; *entry != nullptr; ++entry) {
    if (std::strncmp(*entry, name, length) == 0 && (*entry)[length] == '=') return entry;
  }
  return nullptr;
}

char* value_of(char** variable) { return std::strchr(*variable, '=') + 1; }

// The library holds no version, so this reads the file that FindLibTorch.cmake does.
Text release_of(const char* libtorch) {
  char release[32] = "";
  if (FILE* file = std::fopen(beside(libtorch, "../share/cmake/Torch/TorchConfigVersion.cmake").characters, "re")) {
    char line[256];
    while (std::fgets(line, sizeof line, file) != nullptr && *release == '\0') {
      std::sscanf(line, "set(PACKAGE_VERSION \"%31[0-9.]", release);
    }
    std::fclose(file);
  }
  return Text("%s", *release != '\0' ? release : "of an unknown release");
}

// True at most once, and only on rank 0.
bool take_turn_to_speak(char** environment) {
  char** variable = find_variable(environment, kSpeaksVariable);
  if (variable == nullptr || *value_of(variable) != '1') return false;
  *value_of(variable) = '0';
  return true;
}

void start_again(const char* preloads, char** arguments, char** environment, char** variable) {
  // Not /proc/self/exe itself, which would become the process's name.
  char* program = getauxval(AT_BASE) != 0 ? realpath("/proc/self/exe", nullptr) : strdup(arguments[0]);
  char* const before = *variable;
  const Text longer("LD_PRELOAD=%s%s", preloads, value_of(variable));
  *variable = longer.characters;
  if (program != nullptr) execve(program, arguments, environment);
  dprintf(STDERR_FILENO, "apex-hooks: %s runs unwatched, as it could not be started again: %m\n", arguments[0]);
  *variable = before;
  std::free(program);
}

[[gnu::constructor]] void scout(int /*count*/, char** arguments, char** environment) {
  char** preload = find_variable(environment, "LD_PRELOAD");
  const char* self = loaded(kScout);
  if (preload == nullptr || self == nullptr) return;

  const bool speaks = take_turn_to_speak(environment);
  const char* libtorch = loaded("libtorch_cpu.so");
  if (libtorch == nullptr) {
    if (!speaks) return;
    dprintf(STDERR_FILENO,
            "apex-hooks: %s does not link LibTorch: no step is seen unless it starts a program that does\n",
            arguments[0]);
    return;
  }
  if (loaded("libapex_hooks.so") != nullptr) return;  // it attaches by itself, with the options of the environment

  const bool shares_our_mpi = loaded(APEX_HOOKS_MPI_LIBRARY) != nullptr;
  const Text preloads("%s:%s", beside(self, "libapex_hooks_run_optim.so").characters,
                      shares_our_mpi ? beside(self, "libapex_hooks_run_mpi.so:").characters : "");
  char* const listed = value_of(preload);
  if (const std::size_t ours = std::strlen(preloads.characters); std::strncmp(listed, preloads.characters, ours) == 0) {
    std::memmove(listed, listed + ours, std::strlen(listed + ours) + 1);  // started again: children get the scout alone
  } else if (const Text release = release_of(libtorch); std::strcmp(release.characters, APEX_HOOKS_LIBTORCH) != 0) {
    dprintf(STDERR_FILENO,
            "apex-hooks: %s runs unwatched: it uses LibTorch %s (%s), and apex-hooks was built for LibTorch %s. Build "
            "apex-hooks against the job's LibTorch\n",
            arguments[0], release.characters, libtorch, APEX_HOOKS_LIBTORCH);
  } else {
    start_again(preloads.characters, arguments, environment, preload);
  }
}

}  // namespace
}  // namespace apex_hooks::preload
