// The apex-hooks command. It links neither LibTorch nor MPI, so that it starts at once on a login node.
#include <algorithm>
#include <cstdio>
#include <exception>
#include <vector>

#include <fmt/format.h>

#include "launch/command/command.h"

namespace apex_hooks::command {
namespace {

struct Subcommand {
  std::string_view name;
  int (*run)(Arguments);
  std::string_view summary;
  std::string_view example;
};

const std::vector<Subcommand> kSubcommands = {
    // One row for each, in the order that --help shows them.
    {"estimate", estimate, "exact parameters and FLOPs, and memory, from a model's config",
     "config.json --seq-len 8192"},
    {"params", params, "parameters of a GPT-style model, by rule of thumb", "-l 12 -hs 768 --moe -e 512"},
    {"check", check, "check a job's ranks, hosts and network, under its launcher", "--threads 8"},
    {"run", run, "log the FLOPs and MFU of a LibTorch program, with no edit", "--apex-log run.jsonl -- ./job"},
    {"report", report, "a run's MFU and where its time went, from its log", "run.jsonl --html run.html"},
};

void print_help() {
  fmt::print("Usage: apex-hooks COMMAND [OPTIONS]\n\nCommands:\n");
  for (const Subcommand& command : kSubcommands) fmt::print("  {:<10}{}\n", command.name, command.summary);
  fmt::print("\nExamples:\n");
  for (const Subcommand& command : kSubcommands) fmt::print("  apex-hooks {} {}\n", command.name, command.example);
  fmt::print(
      "\n`apex-hooks COMMAND --help` lists a command's options, and `apex-hooks --version` gives the version.\n"
      "Exit status: 0, 1 for a failed check or a bad file, 2 for a wrong call.\n");
}

const Subcommand* find_subcommand(Arguments words) {
  if (words.empty()) return nullptr;
  const auto found = std::ranges::find(kSubcommands, words[0], &Subcommand::name);
  return found == kSubcommands.end() ? nullptr : &*found;
}

int run_without_subcommand(Arguments words) {
  if (words.empty()) throw UsageError("no command was given");
  if (words[0] == "--version") {
    fmt::print("apex-hooks {}\n", APEX_HOOKS_VERSION);
  } else if (words[0] == "--help" || words[0] == "-h" || words[0] == "help") {
    print_help();
  } else {
    throw UsageError(fmt::format("there is no command '{}'", words[0]));
  }
  return 0;
}

int exit_status(Arguments words) {
  const Subcommand* command = find_subcommand(words);
  const std::string name = command != nullptr ? "apex-hooks " + words[0] : "apex-hooks";
  try {
    const int status = command != nullptr ? command->run(words.subspan(1)) : run_without_subcommand(words);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) throw fmt::system_error(errno, "cannot write the output");
    return status;
  } catch (const po::error& error) {
    fmt::print(stderr, "{0}: {1}\nTry '{0} --help'.\n", name, error.what());
    return 2;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}: {}\n", name, error.what());
    return 1;
  }
}

}  // namespace
}  // namespace apex_hooks::command

// NOLINTNEXTLINE(bugprone-exception-escape): only if the error itself cannot be written
int main(int argc, char** argv) {
  return apex_hooks::command::exit_status(std::vector<std::string>(argv + 1, argv + argc));
}
