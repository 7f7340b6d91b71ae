#include "plugin/records/publisher.h"

#include <atomic>
#include <condition_variable>
#include <ctime>
#include <list>
#include <mutex>
#include <random>
#include <tuple>

#include <fmt/chrono.h>
#include <pthread.h>

#include "plugin/records/lane.h"

namespace apex_hooks {
namespace {

constexpr std::chrono::milliseconds kInterval(400);  // each round of waking and writing costs about 0.5 ms
constexpr std::chrono::seconds kStuck(10);
constexpr std::size_t kBurst = 2'048;  // so many records in one interval are not left to pile up

// How many forks lie behind this process. Unlike getpid(), reading it is no system call.
unsigned fork_count() {
  static std::atomic<unsigned> count = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++count; });
  return count.load(std::memory_order_relaxed);
}

std::string default_log_path(const std::string& run_id) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  return fmt::format("apex-hooks-{:%Y%m%d-%H%M%S}-{}.jsonl", local, run_id);
}

class CallbackSink : public Sink {
 public:
  explicit CallbackSink(RecordCallback callback) : callback_(std::move(callback)) {}
  void write(const Record& record) override { callback_(record); }

 private:
  RecordCallback callback_;
};

void add_lane(std::list<Lane>& lanes, const std::string& name, std::string_view flag, const auto& open) {
  try {
    lanes.emplace_back(name, open());
  } catch (const std::system_error& error) {
    throw CheckError(Finding{.what = fmt::format("cannot write {}: {}", name, error.what()),
                             .fix = fmt::format("give {} a path that can be written", flag)});
  }
}

}  // namespace

// Empties the inbox into every lane a few times a second, so that publishing wakes nobody and an idle lane sleeps.
class Publisher::Dispatcher {
 public:
  explicit Dispatcher(std::list<Lane> lanes)
      : lanes_(std::move(lanes)), thread_(background_thread("apex-publisher", [this] { run(); })) {}

  ~Dispatcher() {
    {
      const std::scoped_lock lock(inbox_mutex_);
      stopping_ = true;
    }
    wake_.notify_one();
    thread_.join();
    flush(Lane::kClosingTime);
    dispatch(Lane::kClosingTime);  // the others record which sinks are left behind
  }

  void publish(Record&& record) {
    std::unique_lock lock(inbox_mutex_);
    enqueue(inbox_, std::move(record));
    const bool burst = inbox_.size() == kBurst;
    lock.unlock();
    if (burst) wake_.notify_one();
  }

  void flush(Lane::Seconds patience) {
    dispatch();
    do {
      for (Lane& lane : lanes_) lane.drain(patience);
    } while (dispatch());
  }

 private:
  void run() {
    std::unique_lock lock(inbox_mutex_);
    while (!stopping_) {
      wake_.wait_for(lock, kInterval, [&] { return stopping_ || inbox_.size() >= kBurst; });
      lock.unlock();
      dispatch();
      lock.lock();
    }
  }

  // True if there was a warning about a sink among the records.
  bool dispatch(Lane::Seconds patience = kStuck) {
    const std::scoped_lock in_order(dispatch_mutex_);
    {
      const std::scoped_lock lock(inbox_mutex_);
      batch_.swap(inbox_);
    }
    for (const Record& record : batch_) {
      if (const auto* step = std::get_if<StepRecord>(&record)) last_step_ = step->step;
    }
    const std::size_t published = batch_.size();
    for (Lane& lane : lanes_) {
      if (auto warning = lane.take_warning(patience)) {
        batch_.emplace_back(EventRecord{.kind = "sink", .step = last_step_, .message = std::move(*warning)});
      }
    }
    if (batch_.empty()) return false;
    const bool warned = batch_.size() > published;
    for (Lane& lane : lanes_) lane.post(batch_);
    batch_.clear();
    return warned;
  }

  std::list<Lane> lanes_;

  std::mutex inbox_mutex_;  // never held for longer than one record takes to move
  std::condition_variable wake_;
  std::vector<Record> inbox_;
  bool stopping_ = false;

  std::mutex dispatch_mutex_;
  std::vector<Record> batch_;
  std::int64_t last_step_ = 0;

  std::thread thread_;
};

Publisher::Publisher(const SinkOptions& options) : forks_(fork_count()) {
  const std::string run_id = fmt::format("{:08x}", std::random_device()());
  if (options.log) log_path_ = options.log_path.empty() ? default_log_path(run_id) : options.log_path;

  // The log comes after the other files, so that a job they stop leaves no empty log behind.
  std::list<Lane> lanes;
  if (!options.prometheus.empty()) {
    add_lane(lanes, "the Prometheus file", "--apex-prometheus",
             [&] { return prometheus_sink(options.prometheus, run_id); });
  }
  if (!options.tensorboard.empty()) {
    add_lane(lanes, "the TensorBoard file", "--apex-tensorboard",
             [&] { return tensorboard_sink(options.tensorboard, run_id); });
  }
  if (options.log) add_lane(lanes, "the log", "--apex-log", [&] { return log_sink(log_path_, run_id); });
  lanes.emplace_back("the console", console_sink(!options.console, log_path_));
  for (std::size_t i = 0; i < options.callbacks.size(); ++i) {
    lanes.emplace_back(fmt::format("callback {}", i + 1), std::make_unique<CallbackSink>(options.callbacks[i]));
  }
  dispatcher_ = std::make_unique<Dispatcher>(std::move(lanes));
}

Publisher::~Publisher() {
  if (forked()) std::ignore = dispatcher_.release();  // its threads cannot be joined, and its locks may be held
}

void Publisher::publish(Record record) {
  try {
    if (!forked()) dispatcher_->publish(std::move(record));
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): there is no memory to say so with
  }
}

void Publisher::flush(std::chrono::duration<double> patience) {
  if (!forked()) dispatcher_->flush(patience);
}

bool Publisher::forked() const { return fork_count() != forks_; }

}  // namespace apex_hooks
