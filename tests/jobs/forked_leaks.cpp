// The child of a fork has the memory of its parent's threads, and not the threads, so all of it would look leaked.
#include <unistd.h>

namespace {
const pid_t kParent = getpid();
}

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming): LeakSanitizer's name
extern "C" int __lsan_is_turned_off() { return getpid() != kParent ? 1 : 0; }
