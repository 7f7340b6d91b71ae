// An MPI that is built with UCX takes over SIGHUP as it loads, to switch UCX's tracing on. A job that has MPI only
// because it links the hooks would then outlive its terminal.
#include <csignal>
#include <cstdlib>

#include <dlfcn.h>

namespace {

const void* library_of(const void* function) {
  Dl_info info{};
  return dladdr(function, &info) != 0 ? info.dli_fbase : nullptr;
}

[[gnu::constructor]] void give_back_hangup() {
  // A rank of an MPI launcher may be using MPI itself, and is left as it would be without the hooks.
  if (std::getenv("PMIX_RANK") != nullptr || std::getenv("UCX_DEBUG_SIGNO") != nullptr) return;
  void* const restore = dlsym(RTLD_DEFAULT, "ucs_debug_disable_signal");  // only UCX knows what was there before
  struct sigaction action = {};
  sigaction(SIGHUP, nullptr, &action);
  if (restore == nullptr || library_of(reinterpret_cast<void*>(action.sa_handler)) != library_of(restore)) return;
  reinterpret_cast<void (*)(int)>(restore)(SIGHUP);
}

}  // namespace
