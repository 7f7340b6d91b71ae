#include "hooks/tap/sharing.h"

#include <pthread.h>

namespace apex_hooks::tap {
namespace {

constinit std::mutex mutex;

void lock() { mutex.lock(); }
void unlock() { mutex.unlock(); }

}  // namespace

std::unique_lock<std::mutex> lock_shared_state() {
  [[maybe_unused]] static const int registered = pthread_atfork(lock, unlock, unlock);
  return std::unique_lock(mutex);
}

}  // namespace apex_hooks::tap
