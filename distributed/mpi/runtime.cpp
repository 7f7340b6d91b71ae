#include "distributed/mpi/runtime.h"

#include <algorithm>
#include <cstdlib>
#include <future>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include <fmt/format.h>
#include <mpi.h>
#include <unistd.h>

#include <apex_hooks/finding.h>

#include "distributed/group.h"
#include "distributed/launcher.h"

namespace apex_hooks {
namespace {

struct Pending {
  std::mutex mutex;
  std::vector<std::weak_ptr<std::function<void()>>> callbacks;
  std::vector<std::function<bool()>> closing;
  bool hooked = false;
  double seconds_until_notice = 60;  // of a wait at exit, which would puzzle a job that never called MPI_Finalize
};

// Never destroyed: MPI_Finalize may run from an exit handler.
Pending& pending() {
  static auto* const instance = new Pending;
  return *instance;
}

int at_finalize(MPI_Comm /*self*/, int /*key*/, void* /*value*/, void* /*extra*/) {
  std::unique_lock lock(pending().mutex);
  const auto callbacks = std::exchange(pending().callbacks, {});
  lock.unlock();
  for (const auto& weak : callbacks) {
    if (const auto callback = weak.lock()) (*callback)();
  }
  // No deadline: MPI_Finalize is about to wait for the same ranks anyway, and they may only be saving a checkpoint.
  while (!try_closing_all()) std::this_thread::sleep_for(std::chrono::microseconds(500));
  return MPI_SUCCESS;
}

// Runs `work` on this thread, and `if_late` on another once that has taken `seconds`.
void run_watched(const std::function<void()>& work, double seconds, const std::function<void()>& if_late) {
  std::jthread watchdog;
  std::promise<void> over;  // destroyed first, which wakes the watchdog
  watchdog = std::jthread([&, done = over.get_future()] {
    if (done.wait_for(std::chrono::duration<double>(seconds)) == std::future_status::timeout) if_late();
  });
  work();
}

void say(const Finding& finding) {
  print_from(find_launcher().value_or(Launcher{}).rank, to_string(Findings{finding}));
}

// A failing process must not finalise: it would wait for ranks that are waiting for it. Nor must a forked child.
// One that ends well has to, or the launcher would kill the ranks that still work.
void finalize_at_clean_exit() {
  static const pid_t owner = getpid();
  on_exit(
      [](int status, void* /*unused*/) {
        if (status != 0 || getpid() != owner || !mpi_is_usable()) return;
        run_watched(MPI_Finalize, pending().seconds_until_notice, [] {
          say({.what = "this rank has exited with status 0, and waits in MPI_Finalize for ranks that still run",
               .fix = "if they are waiting for this one, exit with another status, which ends the whole job"});
        });
      },
      nullptr);
}

}  // namespace

bool mpi_is_usable() {
  int started = 0;
  int ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  return started != 0 && ended == 0;
}

void start_mpi(int* argc, char*** argv) {
  int started = 0;
  MPI_Initialized(&started);
  if (started != 0) {
    if (mpi_is_usable()) return;
    throw CheckError(Finding{.what = "MPI has already ended, and cannot start twice in one process",
                             .fix = "attach before MPI_Finalize, or pass --apex-group self"});
  }
  int provided = 0;
  MPI_Init_thread(argc, argv, MPI_THREAD_MULTIPLE, &provided);
  finalize_at_clean_exit();
}

void start_mpi_within(double timeout_seconds) {
  pending().seconds_until_notice = std::min(pending().seconds_until_notice, timeout_seconds);
  const auto give_up = [&] {
    say({.what = fmt::format("some rank did not start MPI within {} s", timeout_seconds),
         .fix = "give every rank --apex-hooks; if only some train, add --apex-group self"});
    std::_Exit(1);
  };
  run_watched([] { start_mpi(nullptr, nullptr); }, timeout_seconds, give_up);
}

void before_mpi_finalize(const std::weak_ptr<std::function<void()>>& callback) {
  const std::scoped_lock lock(pending().mutex);
  std::erase_if(pending().callbacks, [](const auto& weak) { return weak.expired(); });
  pending().callbacks.push_back(callback);
  if (std::exchange(pending().hooked, true)) return;
  // The standard has MPI_Finalize delete MPI_COMM_SELF's attributes first, while all of MPI still works.
  int key = MPI_KEYVAL_INVALID;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, at_finalize, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
}

void close_later(std::function<bool()> try_close) {
  const std::scoped_lock lock(pending().mutex);
  pending().closing.push_back(std::move(try_close));
}

bool try_closing_all() {
  const std::scoped_lock lock(pending().mutex);
  std::erase_if(pending().closing, [](const auto& try_close) { return try_close(); });
  return pending().closing.empty();
}

}  // namespace apex_hooks
