#include "plugin/records/lanes.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <utility>

#include <cxxabi.h>
#include <fmt/format.h>
#include <pthread.h>

#include "plugin/records/journal.h"

namespace apex_hooks {
namespace {

using Clock = std::chrono::steady_clock;
using Lock = std::unique_lock<std::mutex>;

using Round = std::chrono::duration<std::int64_t, std::ratio<1, 2>>;  // all wake together, on one timer interrupt
constexpr std::size_t kPagesToWake = 4;                               // faster steps are not left to pile up
constexpr std::chrono::seconds kStuck(10);
constexpr std::chrono::seconds kClosingTime(1);

// A thread that takes none of the job's signals. A closed pipe gives it EPIPE, and does not end the process.
std::thread background_thread(std::function<void()> work) {
  // A thread starts with its parent's mask, so this leaves no moment in which it could take a signal.
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  const auto restore = [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); };
  const std::unique_ptr<sigset_t, decltype(restore)> restorer(&before);
  std::thread thread(std::move(work));
  pthread_setname_np(thread.native_handle(), "apex-sink");
  return thread;
}

struct Lane : NamedSink {
  std::size_t reader = 0;
  std::condition_variable wake;
  std::uint64_t drains = 0;  // the requests that it has met
  bool busy = false;
  bool warned = false;

  std::atomic<std::uint64_t> calls = 0;  // of the sink. Cheaper for it to count than to read the clock
  std::uint64_t calls_seen = 0;
  Clock::time_point seen_moving;

  std::atomic<bool> hurried = false;
  std::atomic<bool> abandoned = false;

  bool is_stuck_for(Lanes::Seconds time) {
    const std::uint64_t latest = calls.load(std::memory_order_relaxed);
    if (std::exchange(calls_seen, latest) != latest) seen_moving = Clock::now();
    return busy && Clock::now() - seen_moving >= time;
  }
};

}  // namespace

struct Lanes::State {
  explicit State(std::size_t sinks) : journal(sinks), lanes(sinks) {}

  std::mutex mutex;  // never held while a sink runs
  Journal journal;
  std::int64_t last_step = 0;
  std::vector<Lane> lanes;
  std::uint64_t drains = 0;  // requested
  std::condition_variable drained;
  bool closing = false;

  // These four need the mutex.
  void warn(Lane& lane, std::string_view problem) {
    if (std::exchange(lane.warned, true)) return;
    journal.append(EventRecord{
        .kind = "sink", .step = last_step, .message = fmt::format("{} {}. Training goes on.", lane.name, problem)});
  }

  void warn_of_laggards(Seconds patience) {
    for (Lane& lane : lanes) {
      if (lane.is_stuck_for(patience)) warn(lane, fmt::format("has taken no record for {:g} s", patience.count()));
      if (journal.overflows_for(lane.reader)) warn(lane, "is too far behind, so its steps are being merged");
    }
  }

  bool is_wanted(const Lane& lane) const {
    return lane.drains < drains || journal.full_pages_for(lane.reader) >= kPagesToWake;
  }

  void drain(Lock& lock, Seconds patience) {
    const auto start = Clock::now();
    const std::uint64_t request = ++drains;
    const auto is_awaited = [&](Lane& lane) { return lane.drains < request && !lane.is_stuck_for(patience); };
    for (Lane& lane : lanes) lane.wake.notify_one();
    while (std::ranges::count_if(lanes, is_awaited) > 0) {
      for (Lane& lane : lanes) {
        if (Clock::now() - start >= patience && is_awaited(lane)) lane.hurried = true;
      }
      drained.wait_for(lock, std::chrono::milliseconds(100));
    }
  }

  // The rest is each lane's own thread.
  void report(Lane& lane, std::string_view problem) {
    const Lock lock(mutex);
    warn(lane, problem);
  }

  void attempt(Lane& lane, const auto& call) {
    try {
      if (!lane.abandoned) call();
    } catch (const std::exception& error) {
      report(lane, fmt::format("failed: {}", error.what()));
    } catch (const abi::__forced_unwind&) {  // pthread_exit, as when a callback enters a Python that is shutting down
      throw;
    } catch (...) {
      report(lane, "failed: it threw something other than a std::exception");
    }
    lane.calls.store(lane.calls.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }

  void deliver(Lane& lane, std::vector<Journal::Excerpt> excerpts) {
    const auto write = [&](const Record& record) { attempt(lane, [&] { lane.sink->write(record); }); };
    std::optional<Record> merged;
    for (Journal::Excerpt& excerpt : excerpts) {
      for (const Record& record : excerpt.records) {
        if (!lane.hurried) {
          write(record);
        } else if (merged && merge_steps(*merged, record)) {
          report(lane, "is too slow to wait for, so its steps are being merged");
        } else if (const auto earlier = std::exchange(merged, record)) {
          write(*earlier);
        }
      }
      if (merged && &excerpt == &excerpts.back()) write(*merged);
      excerpt.page.reset();
      attempt(lane, [&] { lane.sink->flush(); });
    }
  }

  void run(Lane& lane) {
    Lock lock(mutex);
    for (bool last = false; !last;) {
      const auto next_round = std::chrono::floor<Round>(Clock::now()) + Round(1);
      lane.wake.wait_until(lock, next_round, [&] { return is_wanted(lane); });
      warn_of_laggards(kStuck);
      auto excerpts = journal.read(lane.reader);
      const std::uint64_t request = drains;
      last = closing;
      lane.busy = true;
      lane.seen_moving = Clock::now();
      lock.unlock();
      deliver(lane, std::move(excerpts));
      if (lane.drains < request) attempt(lane, [&] { lane.sink->drain(); });
      lock.lock();
      lane.busy = false;
      lane.drains = request;
      if (request == drains) lane.hurried = false;
      drained.notify_all();
    }
  }
};

Lanes::Lanes(std::vector<NamedSink> sinks) : state_(std::make_shared<State>(sinks.size())) {
  for (std::size_t i = 0; i < sinks.size(); ++i) {
    static_cast<NamedSink&>(state_->lanes[i]) = std::move(sinks[i]);
    state_->lanes[i].reader = i;
  }
  threads_.reserve(sinks.size());
  try {
    for (Lane& lane : state_->lanes)
      threads_.push_back(background_thread([state = state_, &lane] { state->run(lane); }));
  } catch (const std::system_error&) {  // the process may start no more threads
    for (std::size_t i = threads_.size(); i < sinks.size(); ++i) state_->lanes[i].drains = UINT64_MAX;
    close();
    throw;
  }
}

Lanes::~Lanes() { close(); }

void Lanes::close() {
  flush(kClosingTime);
  Lock lock(state_->mutex);
  state_->warn_of_laggards(kClosingTime);  // the others record which sinks are left behind
  state_->closing = true;
  state_->drain(lock, kClosingTime);
  for (Lane& lane : state_->lanes) lane.abandoned = lane.drains < state_->drains;
  lock.unlock();
  for (std::size_t i = 0; i < threads_.size(); ++i) {
    Lane& lane = state_->lanes[i];
    lane.abandoned ? threads_[i].detach() : threads_[i].join();
    if (!lane.abandoned) lane.sink.reset();
  }
}

void Lanes::publish(Record&& record) {
  Lock lock(state_->mutex);
  if (const auto* step = std::get_if<StepRecord>(&record)) state_->last_step = step->step;
  if (!state_->journal.append(std::move(record))) return;
  // Woken after the lock is given up, since a sink may take this thread's core at once.
  const bool is_due =
      std::ranges::any_of(state_->lanes, [&](Lane& lane) { return !lane.busy && state_->is_wanted(lane); });
  lock.unlock();
  if (!is_due) return;
  for (Lane& lane : state_->lanes) lane.wake.notify_one();
}

void Lanes::flush(Seconds patience) {
  Lock lock(state_->mutex);
  const auto warnings = [&] { return std::ranges::count(state_->lanes, true, &Lane::warned); };
  // A warning that comes of draining has to reach the sinks too.
  for (std::ptrdiff_t delivered = -1; delivered < warnings();) {
    delivered = warnings();
    state_->drain(lock, patience);
  }
}

}  // namespace apex_hooks
