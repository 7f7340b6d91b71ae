#pragma once

namespace apex_hooks {

/// From now on, a CheckError that nothing catches is shown once and ends the process with status 1. The runtime would
/// repeat it on every rank, with a backtrace and a core dump. A job's own terminate handler is left in place.
void exit_on_uncaught_check_error();

}  // namespace apex_hooks
