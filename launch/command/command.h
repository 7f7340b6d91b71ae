// What the subcommands of apex-hooks share. Each is one file, declared here and listed in main.cpp.
#pragma once

#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <boost/program_options.hpp>

namespace apex_hooks::command {

namespace po = boost::program_options;

/// What follows the subcommand's name.
using Arguments = std::span<const std::string>;

/// A wrong call: exit status 2, as for any po::error. Every other exception gives 1.
struct UsageError : po::error {
  using po::error::error;
};

struct Usage {
  std::string_view synopsis;      ///< shown above the options
  std::string_view examples;      ///< shown below them
  const char* operand = nullptr;  ///< the option, not listed, that takes words with no flag as a vector<string>
  bool abbreviations = false;     ///< off unless users expect them: one that works today breaks when a flag is added
};

/// Stores the arguments into the variables that `options` names. Empty after --help, which it has answered.
std::optional<po::variables_map> parse(Arguments arguments, const Usage& usage, po::options_description options);

// The subcommands. Each returns the exit status.
int check(Arguments arguments);
int estimate(Arguments arguments);
int params(Arguments arguments);
int report(Arguments arguments);
int run(Arguments arguments);

}  // namespace apex_hooks::command
