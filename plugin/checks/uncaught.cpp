#include "plugin/checks/uncaught.h"

#include <cstdio>
#include <cstdlib>
#include <exception>

#include <apex_hooks/finding.h>

namespace apex_hooks {
namespace {

[[noreturn]] void terminate() {
  try {
    if (const auto uncaught = std::current_exception()) std::rethrow_exception(uncaught);
  } catch (const CheckError& error) {
    if (!error.printed()) std::fprintf(stderr, "apex-hooks: %s\n", error.what());
    std::fflush(nullptr);
    std::_Exit(1);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the runtime describes it
  }
  __gnu_cxx::__verbose_terminate_handler();
  std::abort();
}

}  // namespace

void exit_on_uncaught_check_error() {
  if (std::get_terminate() == __gnu_cxx::__verbose_terminate_handler) std::set_terminate(terminate);
}

}  // namespace apex_hooks
