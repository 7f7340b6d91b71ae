// What `apex-hooks run` runs. It puts the options and the scout into the environment and then becomes the job, whose
// exit status and signals are therefore its own.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <iostream>

#include <boost/program_options.hpp>
#include <fmt/format.h>
#include <unistd.h>

#include <apex_hooks/program_options.h>

#include "distributed/launcher.h"
#include "launch/preload/calls.h"

namespace apex_hooks::preload {
namespace {

namespace fs = std::filesystem;
namespace po = boost::program_options;

constexpr const char* kUsage =
    "Usage: [mpirun -np N] apex-hooks run [OPTIONS] -- PROGRAM [ARGUMENTS]\n\n"
    "Logs the FLOPs, MFU and MPI time of a C++ LibTorch program that was not edited or relinked.\n"
    "The exit status is the program's.\n";

constexpr const char* kExamples =
    "Examples:\n"
    "  apex-hooks run -- ./job --epochs 3\n"
    "  mpirun -np 8 apex-hooks run --apex-log run.jsonl -- ./job\n"
    "  srun apex-hooks run --apex-every 100 --apex-tensorboard runs/a -- ./set-up-and-start.sh\n";

// The flags end at "--", or else at the first word that is no flag's value.
char** find_job(char** word, const po::options_description& flags) {
  for (; *word != nullptr && **word == '-'; ++word) {
    if (std::strcmp(*word, "--") == 0) break;
    const auto* flag = (*word)[1] == '-' ? flags.find_nothrow(*word + 2, false) : nullptr;
    if (flag != nullptr && flag->semantic()->max_tokens() > 0 && word[1] != nullptr) ++word;
  }
  return word;
}

void export_options(const po::variables_map& values, const po::options_description& flags) {
  for (const auto& [name, value] : values) {
    const std::string kind = flags.find(name, false).semantic()->name();
    const auto& text = value.as<std::string>();
    const bool is_path = kind == "FILE" || kind == "DIR";  // the job may change its folder
    setenv(variable_of(name).c_str(), is_path ? fs::absolute(text).c_str() : text.c_str(), 1);
  }
  setenv(variable_of("apex-hooks").c_str(), "1", 1);
}

// Once the job runs it is never stopped, so a wrong path must stop it now.
void require_writable(const std::string& path) {
  if (path.empty()) return;
  const fs::path whole = fs::absolute(path);
  if (fs::is_directory(whole))
    errno = EISDIR;
  else if (access((fs::exists(whole) ? whole : whole.parent_path() / ".").c_str(), W_OK) == 0)
    return;
  throw fmt::system_error(errno, "cannot write {}", path);
}

void preload_scout() {
  const fs::path programs = fs::read_symlink("/proc/self/exe").parent_path();
  const char* name = "libapex_hooks_run_scout.so";
  const fs::path installed = programs / APEX_HOOKS_BIN_TO_LIB / name;
  const std::string scout = fs::canonical(fs::exists(installed) ? installed : programs / "../lib" / name);
  if (scout.find_first_of(" :") != std::string::npos) {
    throw std::runtime_error(fmt::format("LD_PRELOAD cannot name {}: install to a path with no space or colon", scout));
  }
  const char* others = std::getenv("LD_PRELOAD");
  setenv("LD_PRELOAD", (others != nullptr ? fmt::format("{}:{}", others, scout) : scout).c_str(), 1);
}

int exit_status(char** argv) {
  const bool speaks = find_launcher().value_or(Launcher{}).rank == 0;
  const po::options_description known = options_description();
  po::options_description flags("Options", 120);
  for (const auto& flag : known.options()) flags.add(flag);
  flags.add_options()("help,h", "show this page");

  char** job = nullptr;
  Options options;
  try {
    job = find_job(argv + 1, flags);
    po::variables_map values;
    const int style = po::command_line_style::default_style & ~po::command_line_style::allow_guessing;
    po::store(po::command_line_parser(static_cast<int>(job - argv), argv).options(flags).style(style).run(), values);
    if (values.contains("help")) {
      if (speaks) std::cout << kUsage << '\n' << flags << '\n' << kExamples;
      return 0;
    }
    options = options_from(values);
    if (*job != nullptr && std::strcmp(*job, "--") == 0) ++job;
    if (*job == nullptr) throw po::error("no program was given");
    export_options(values, flags);
  } catch (const std::exception& error) {
    if (speaks) fmt::print(stderr, "apex-hooks run: {}\nTry 'apex-hooks run --help'.\n", error.what());
    return speaks ? 2 : 0;  // a failing rank would have the launcher kill rank 0 before it has spoken
  }

  try {
    if (speaks) std::ranges::for_each(std::array{options.log, options.prometheus}, require_writable);
    preload_scout();
  } catch (const std::exception& error) {
    fmt::print(stderr, "apex-hooks run: {}\n", error.what());
    return 1;
  }
  if (speaks) setenv(kSpeaksVariable, "1", 1);
  execvp(*job, job);
  const int cause = errno;
  fmt::print(stderr, "apex-hooks run: cannot run {}: {}\n", *job, std::strerror(cause));
  return cause == ENOENT ? 127 : 126;  // as a shell does
}

}  // namespace
}  // namespace apex_hooks::preload

// NOLINTNEXTLINE(bugprone-exception-escape): only if the error itself cannot be written
int main(int /*argc*/, char** argv) { return apex_hooks::preload::exit_status(argv); }
