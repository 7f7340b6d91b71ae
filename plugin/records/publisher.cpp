#include "plugin/records/publisher.h"

#include <atomic>
#include <ctime>
#include <random>
#include <tuple>

#include <fmt/chrono.h>
#include <pthread.h>

#include "plugin/records/lanes.h"

namespace apex_hooks {
namespace {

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

void add_sink(std::vector<NamedSink>& sinks, const std::string& name, std::string_view flag, const auto& open) {
  try {
    sinks.push_back({name, open()});
  } catch (const std::system_error& error) {
    throw CheckError(Finding{.what = fmt::format("cannot write {}: {}", name, error.what()),
                             .fix = fmt::format("give {} a path that can be written", flag)});
  }
}

}  // namespace

Publisher::Publisher(const SinkOptions& options) : forks_(fork_count()) {
  const std::string run_id = fmt::format("{:08x}", std::random_device()());
  if (options.log) log_path_ = options.log_path.empty() ? default_log_path(run_id) : options.log_path;

  // The log comes after the other files, so that a job they stop leaves no empty log behind.
  std::vector<NamedSink> sinks;
  if (!options.prometheus.empty()) {
    add_sink(sinks, "the Prometheus file", "--apex-prometheus",
             [&] { return prometheus_sink(options.prometheus, run_id); });
  }
  if (!options.tensorboard.empty()) {
    add_sink(sinks, "the TensorBoard file", "--apex-tensorboard",
             [&] { return tensorboard_sink(options.tensorboard, run_id); });
  }
  if (options.log) add_sink(sinks, "the log", "--apex-log", [&] { return log_sink(log_path_, run_id); });
  sinks.push_back({"the console", console_sink(!options.console, log_path_)});
  for (std::size_t i = 0; i < options.callbacks.size(); ++i) {
    sinks.push_back({fmt::format("callback {}", i + 1), std::make_unique<CallbackSink>(options.callbacks[i])});
  }
  lanes_ = std::make_unique<Lanes>(std::move(sinks));
}

Publisher::~Publisher() {
  if (forked()) std::ignore = lanes_.release();  // its threads cannot be joined, and its locks may be held
}

void Publisher::publish(Record&& record) {
  try {
    if (!forked()) lanes_->publish(std::move(record));
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): there is no memory to say so with
  }
}

void Publisher::flush(std::chrono::duration<double> patience) {
  if (!forked()) lanes_->flush(patience);
}

bool Publisher::forked() const { return fork_count() != forks_; }

}  // namespace apex_hooks
