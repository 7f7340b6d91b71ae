// The parts of the page that describe one run.
#pragma once

#include "plugin/records/report/html.h"
#include "plugin/records/report/run.h"

namespace apex_hooks::report {

/// The few figures that sum a run up.
Html tiles_of(const Run& run);

/// Time, ranks, modules, experts, events, checks and set-up. Those that the log has nothing for are left out.
Html cards_of(const Run& run, const Logs& logs);

}  // namespace apex_hooks::report
