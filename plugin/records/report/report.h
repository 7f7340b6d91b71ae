// The two forms of a report. `logs` holds at least one run.
#pragma once

#include <string>

#include "plugin/records/report/run.h"

namespace apex_hooks::report {

std::string terminal_report(const Logs& logs);

/// One page that needs no other file and no network.
std::string html_report(const Logs& logs);

}  // namespace apex_hooks::report
