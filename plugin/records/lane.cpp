#include "plugin/records/lane.h"

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <utility>

#include <cxxabi.h>
#include <fmt/format.h>
#include <pthread.h>

#include "plugin/records/totals.h"

namespace apex_hooks {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kMostWaiting = 65'536;  // a minute of 1 ms steps
constexpr std::size_t kRoomForOthers = 4'096;
constexpr std::size_t kMostKept = 8'192;  // the memory of a longer backlog is given back

bool merge_steps(Record& earlier, const Record& later) {
  auto* steps = std::get_if<StepRecord>(&earlier);
  const auto* more = std::get_if<StepRecord>(&later);
  if (steps == nullptr || more == nullptr) return false;
  extend(*steps, *more);
  return true;
}

}  // namespace

std::thread background_thread(const char* name, std::function<void()> work) {
  // A thread starts with its parent's mask, so this leaves no moment in which it could take a signal.
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  const auto restore = [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); };
  const std::unique_ptr<sigset_t, decltype(restore)> restorer(&before);
  std::thread thread(std::move(work));
  pthread_setname_np(thread.native_handle(), name);
  return thread;
}

bool enqueue(std::vector<Record>& queue, Record&& record) {
  if (queue.size() >= kMostWaiting && merge_steps(queue.back(), record)) return false;
  if (queue.size() >= kMostWaiting + kRoomForOthers && !std::holds_alternative<SummaryRecord>(record)) return false;
  queue.push_back(std::move(record));
  return true;
}

struct Lane::State {
  std::string name;
  std::unique_ptr<Sink> sink;

  std::mutex mutex;
  std::condition_variable work_posted;
  std::condition_variable work_done;
  std::vector<Record> waiting;
  std::uint64_t posted = 0;  // batches, and requests to drain
  std::uint64_t done = 0;
  bool draining = false;
  bool closing = false;
  bool warned = false;
  std::optional<std::string> warning;

  std::atomic<Clock::time_point> progressed;
  std::atomic<bool> hurried = false;
  std::atomic<bool> abandoned = false;

  // These three need the mutex.
  void warn(std::string_view problem) {
    if (!std::exchange(warned, true)) warning = fmt::format("{} {}. Training goes on.", name, problem);
  }
  void count_batch() {
    if (posted++ == done) progressed = Clock::now();
  }
  bool stuck_for(Seconds time) const { return done < posted && Clock::now() - progressed.load() >= time; }

  void attempt(const auto& call) {
    const auto fail = [&](std::string_view cause) {
      const std::scoped_lock lock(mutex);
      warn(fmt::format("failed: {}", cause));
    };
    try {
      if (!abandoned) call();
    } catch (const std::exception& error) {
      fail(error.what());
    } catch (const abi::__forced_unwind&) {  // pthread_exit, as when a callback enters a Python that is shutting down
      throw;
    } catch (...) {
      fail("it threw something other than a std::exception");
    }
    progressed.store(Clock::now(), std::memory_order_relaxed);
  }

  void deliver(std::vector<Record>& batch) {
    for (auto next = batch.begin(); next != batch.end();) {
      Record& record = *next++;
      for (; hurried && next != batch.end() && merge_steps(record, *next); ++next) {
        const std::scoped_lock lock(mutex);
        warn("is too slow to wait for, so its steps are being merged");
      }
      attempt([&] { sink->write(record); });
    }
    batch.clear();
    if (batch.capacity() > kMostKept) batch.shrink_to_fit();
  }

  void run() {
    std::vector<Record> batch;
    std::unique_lock lock(mutex);
    for (bool last = false; !last;) {
      work_posted.wait(lock, [&] { return done < posted; });
      batch.swap(waiting);
      const std::uint64_t taken = posted;
      const bool drain = std::exchange(draining, false);
      last = closing;
      lock.unlock();
      deliver(batch);
      attempt([&] { drain ? sink->drain() : sink->flush(); });
      lock.lock();
      done = taken;
      if (done == posted) hurried = false;
      work_done.notify_all();
    }
  }

  // False if the sink is stuck.
  bool drain(Seconds patience, bool last) {
    const auto start = Clock::now();
    std::unique_lock lock(mutex);
    draining = true;
    closing = last;
    count_batch();
    work_posted.notify_one();
    for (const std::uint64_t wanted = posted; done < wanted;) {
      if (stuck_for(patience)) return false;
      if (Clock::now() - start >= patience) hurried = true;
      work_done.wait_for(lock, std::chrono::milliseconds(100));
    }
    return true;
  }
};

Lane::Lane(std::string name, std::unique_ptr<Sink> sink) : state_(std::make_shared<State>()) {
  state_->name = std::move(name);
  state_->sink = std::move(sink);
  thread_ = background_thread("apex-sink", [state = state_] { state->run(); });
}

Lane::~Lane() {
  state_->abandoned = !state_->drain(kClosingTime, true);
  state_->abandoned ? thread_.detach() : thread_.join();
}

void Lane::post(const std::vector<Record>& records) {
  {
    const std::scoped_lock lock(state_->mutex);
    for (const Record& record : records) {
      if (!enqueue(state_->waiting, Record(record))) state_->warn("is too far behind, so its steps are being merged");
    }
    state_->count_batch();
  }
  state_->work_posted.notify_one();
}

void Lane::drain(Seconds patience) { state_->drain(patience, false); }

std::optional<std::string> Lane::take_warning(Seconds patience) {
  const std::scoped_lock lock(state_->mutex);
  if (state_->stuck_for(patience)) state_->warn(fmt::format("has taken no record for {:g} s", patience.count()));
  return std::exchange(state_->warning, std::nullopt);
}

}  // namespace apex_hooks
