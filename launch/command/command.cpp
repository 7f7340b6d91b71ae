#include "launch/command/command.h"

#include <iostream>
#include <vector>

namespace apex_hooks::command {

std::optional<po::variables_map> parse(Arguments arguments, const Usage& usage, po::options_description options) {
  options.add_options()("help,h", "show this page");
  po::options_description accepted = options;
  po::positional_options_description operands;
  if (usage.operand != nullptr) {
    accepted.add_options()(usage.operand, po::value<std::vector<std::string>>()->default_value({}, ""));
    operands.add(usage.operand, -1);
  }

  const int style =
      po::command_line_style::default_style & ~(usage.abbreviations ? 0 : po::command_line_style::allow_guessing);
  po::command_line_parser parser(std::vector(arguments.begin(), arguments.end()));
  po::variables_map given;
  po::store(parser.options(accepted).positional(operands).style(style).run(), given);
  if (given.contains("help")) {
    std::cout << "Usage: apex-hooks " << usage.synopsis << "\n\nOptions:\n"
              << options << "\nExamples:\n"
              << usage.examples << '\n';
    return std::nullopt;
  }
  po::notify(given);
  return given;
}

}  // namespace apex_hooks::command
