// For jobs that parse their flags with Boost.Program_options.
//
//   description.add(apex_hooks::options_description());
//   po::store(po::parse_command_line(argc, argv, description), values);
//   auto options = apex_hooks::options_from(values);
#pragma once

#include <string>
#include <string_view>

#include <boost/program_options/options_description.hpp>
#include <boost/program_options/variables_map.hpp>

#include <apex_hooks/options.h>

namespace apex_hooks {

boost::program_options::options_description options_description();

/// APEX_HOOKS for "apex-hooks", and APEX_HOOKS_FIRST_STEP for "apex-first-step".
std::string variable_of(std::string_view flag);

/// What `values` lacks comes from the environment. Throws CheckError for a wrong value.
Options options_from(const boost::program_options::variables_map& values);

}  // namespace apex_hooks
