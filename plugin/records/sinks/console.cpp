// The records for people. It writes to the descriptors, so it never holds a lock that the job's own printing needs.
#include <chrono>
#include <cmath>
#include <system_error>
#include <utility>

#include <fmt/ranges.h>
#include <unistd.h>

#include "common/names.h"
#include "plugin/records/blocks.h"
#include "plugin/records/sinks/append_file.h"
#include "plugin/records/sinks/sink.h"
#include "plugin/records/text.h"
#include "plugin/records/totals.h"
#include "plugin/records/units.h"

namespace apex_hooks {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds kStepInterval(500);

std::string step_line(const StepRecord& step) {
  std::string line = fmt::format("  step {:>5}", with_commas(step.step));
  if (const auto loss = step.loss) {
    const bool ordinary = *loss == 0 || (std::abs(*loss) >= 1e-3 && std::abs(*loss) < 1e3);
    line += ordinary ? fmt::format("  loss {:>7.4f}", *loss) : fmt::format("  loss {:>7.1e}", *loss);
  }
  line += fmt::format("  {:>7}", duration(step.seconds / static_cast<double>(step.steps)));
  if (step.tokens) {
    line += fmt::format("  {:>9} tokens/s", rate(step.tokens_per_second));
  } else if (step.samples) {
    line += fmt::format("  {:>9} samples/s", rate(samples_per_second(step)));
  }
  line += fmt::format("  {:>12}  MFU {:>5}{}", scaled(step.flops_per_second, "FLOP/s"), percent(step.mfu),
                      step.mfu > 1 ? "!" : "");
  if (!step.mfu && step.hfu) line += fmt::format("  HFU {:>5}", percent(step.hfu));
  if (step.time.waiting > 0) line += fmt::format("  waiting {:>3}", percent(*step.time.waiting / step.seconds, 0));
  if (step.ranks) line += fmt::format("  ({} only)", plural(*step.ranks, "rank"));
  return line + '\n';
}

std::string notice(std::string_view heading, std::string_view message) {
  return fmt::format("apex-hooks: {}: {}\n", heading, fmt::join(printable_lines(message), "\n"));
}

class ConsoleSink : public Sink {
 public:
  ConsoleSink(bool quiet, std::string log_path) : quiet_(quiet), log_path_(std::move(log_path)) {}

  void write(const Record& record) override {
    std::visit([this](const auto& typed) { show(typed); }, record);
  }

  void flush() override {
    if (error_ != 0) throw std::system_error(std::exchange(error_, 0), std::generic_category(), "stdout");
  }

  void drain() override {
    show_checks();
    flush();
  }

 private:
  void show(const RunRecord& run) {
    Facts facts = facts_of(run);
    if (!log_path_.empty()) facts.push_back({"log", {printable(log_path_)}});
    print("apex-hooks\n" + to_text(facts));
  }

  void show(const CheckRecord& check) {
    if (check.status == Status::pass) return passed_.push_back(check.name);
    const std::string name = printable(check.name);
    const bool failed = check.status == Status::fail;
    warnings_ += notice(failed ? fmt::format("check {} failed", name) : "warning from check " + name, check.message);
    const bool starting = parameters_.empty();
    if (failed || !starting) show_checks();  // a warning waits for the end of the start-up block
  }

  void show(const ParametersRecord& parameters) {
    show_passed_checks();
    const std::string text = to_text(facts_of(parameters));
    if (text != std::exchange(parameters_, text)) print(text);
    show_checks();
  }

  void show(const StepRecord& step) {
    show_checks();
    if (quiet_) return;
    const auto now = Clock::now();
    if (step_shown_ && now - *step_shown_ < kStepInterval) return;
    print((step_shown_ ? "" : "\n") + step_line(step));
    step_shown_ = now;
  }

  void show(const EventRecord& event) {
    if (event.kind == "rebind") return print(notice(heading_of(event), event.message));
    const bool general = !event.rank && (event.kind == "warning" || event.kind == "sink");
    show_checks();
    warn(notice(general ? "warning" : heading_of(event), event.message));
  }

  void show(const SummaryRecord& summary) {
    show_checks();
    print("\napex-hooks summary\n" + to_text(facts_of(summary)) + to_text({top_modules(summary)}) +
          to_text(caveats_of(summary)));
  }

  void show_passed_checks() {
    if (!passed_.empty()) print(to_text({passed_checks(std::exchange(passed_, {}))}));
  }

  void show_checks() {
    show_passed_checks();
    if (warnings_.empty()) return;
    // The blank lines go with them, since a launcher keeps no order between stdout and stderr.
    warn(quiet_ ? warnings_ : fmt::format("\n{}\n", warnings_));
    warnings_.clear();
  }

  void print(std::string_view text) {
    if (quiet_) return;
    if (const int error = write_all(STDOUT_FILENO, text)) error_ = error;
  }

  // If it fails, the log still has the record.
  static void warn(std::string_view text) { write_all(STDERR_FILENO, text); }

  bool quiet_;
  std::string log_path_;
  std::vector<std::string> passed_;  // not yet shown
  std::string warnings_;             // likewise
  std::string parameters_;           // as last shown
  std::optional<Clock::time_point> step_shown_;
  int error_ = 0;  // kept for flush(), so that a closed stdout costs stderr nothing
};

}  // namespace

std::unique_ptr<Sink> console_sink(bool quiet, const std::string& log_path) {
  return std::make_unique<ConsoleSink>(quiet, log_path);
}

}  // namespace apex_hooks
