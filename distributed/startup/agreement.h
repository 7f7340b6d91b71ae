// Checks that the ranks of a job are the same job. All are collective, and give every rank the same findings.
#pragma once

#include <map>
#include <string>

#include <apex_hooks/layout.h>

#include "distributed/startup/assembly.h"

namespace apex_hooks {

using Settings = std::map<std::string, std::string>;

/// One finding for each setting that differs between ranks, or that some lack. `kind` is what they are: "version of".
Findings find_disagreements(Assembly& assembly, const std::string& kind, const Settings& own, const std::string& fix);

/// The launcher and MPI must count the same ranks.
Findings find_launcher_mismatch(Assembly& assembly);

/// The layout must be valid and the same everywhere, with one rank at each place.
Findings find_layout_faults(Assembly& assembly, const Layout& layout);

}  // namespace apex_hooks
