// A Prometheus text file, as node_exporter's textfile collector reads it.
#include <cerrno>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <system_error>

#include <boost/algorithm/string/replace.hpp>
#include <fmt/format.h>

#include "plugin/records/sinks/sink.h"
#include "plugin/records/text.h"
#include "plugin/records/totals.h"

namespace apex_hooks {
namespace {

using Clock = std::chrono::steady_clock;
using Series = std::map<std::string, double>;  // by the value of one label

// Scrapes are seconds apart, and replacing a file costs far more than a step's record.
constexpr std::chrono::seconds kInterval(2);

std::string label_value(std::string_view text) {
  std::string value = valid_utf8(text);
  boost::replace_all(value, "\\", "\\\\");
  boost::replace_all(value, "\"", "\\\"");
  boost::replace_all(value, "\n", "\\n");
  return value;
}

class Exposition {
 public:
  // The collector merges the files of all the jobs on a host, and refuses a series that two of them have.
  explicit Exposition(std::string_view file) : file_(label_value(file)) {}

  template <class Number>
  void add(std::string_view name, std::string_view help, const std::optional<Number>& figure) {
    if (!figure) return;
    describe(name, help);
    sample(name, "", static_cast<double>(*figure));
  }

  void add(std::string_view name, std::string_view help, std::string_view label, const Series& series) {
    Series escaped;  // two names may differ only in bytes that are not UTF-8
    for (const auto& [key, figure] : series) escaped[label_value(key)] = figure;
    if (!escaped.empty()) describe(name, help);
    for (const auto& [key, figure] : escaped) sample(name, fmt::format(",{}=\"{}\"", label, key), figure);
  }

  const std::string& text() const { return text_; }

 private:
  void describe(std::string_view name, std::string_view help) {
    text_ += fmt::format("# HELP apex_hooks_{0} {1}\n# TYPE apex_hooks_{0} {2}\n", name, help,
                         name.ends_with("_total") ? "counter" : "gauge");
  }

  void sample(std::string_view name, std::string_view labels, double figure) {
    std::string number = std::isnan(figure) ? "NaN" : fmt::to_string(figure);
    if (std::isinf(figure)) number = figure > 0 ? "+Inf" : "-Inf";
    text_ += fmt::format("apex_hooks_{}{{run=\"{}\"{}}} {}\n", name, file_, labels, number);
  }

  std::string file_;
  std::string text_;
};

class PrometheusSink : public Sink {
 public:
  PrometheusSink(const std::string& path, const std::string& run_id)
      : name_(path),
        path_(std::filesystem::weakly_canonical(std::filesystem::absolute(path))),
        draft_(fmt::format("{}.{}.tmp", path_.string(), run_id)) {
    // Renaming would put a plain file in the place of a device such as /dev/null.
    if (is_other(path_)) refuse("is not a plain file");
    if (std::ifstream(path_).peek() == '{') refuse("looks like a log, and would be overwritten");
    replace_file();
  }

  void write(const Record& record) override {
    if (const auto* step = std::get_if<StepRecord>(&record)) {
      if (total_) extend(*total_, *step);
      if (!total_) total_ = *step;
      last_ = *step;
      for (const auto& [name, value] : step->metrics) metrics_[name] = value;
      return;
    }
    if (const auto* run = std::get_if<RunRecord>(&record)) ranks_ = run->ranks;
    if (const auto* parameters = std::get_if<ParametersRecord>(&record)) parameters_ = parameters->counts.total;
    if (const auto* event = std::get_if<EventRecord>(&record)) ++events_[event->kind];
    if (const auto* summary = std::get_if<SummaryRecord>(&record)) goodput_ = summary->goodput;
    due_ = {};
  }

  void flush() override {
    if (Clock::now() < due_) return;
    due_ = Clock::now() + kInterval;
    replace_file();
  }

  void drain() override { replace_file(); }

 private:
  [[noreturn]] void refuse(std::string_view why) const {
    throw std::system_error(EINVAL, std::generic_category(), fmt::format("{} {}", name_, why));
  }

  void add_steps(Exposition& out) const {
    const Throughput& total = *total_;
    out.add("step", "The last step.", std::optional(last_.step));
    out.add("step_end_timestamp_seconds", "When the last step ended.", std::optional(last_.ended));
    out.add("step_duration_seconds", "Length of the last step.",
            std::optional(last_.seconds / static_cast<double>(last_.steps)));
    out.add("loss", "Loss of the last step.", last_.loss);
    out.add("mfu", "Model FLOPs utilisation of the last step, as a fraction.", last_.mfu);
    out.add("hfu", "Hardware FLOPs utilisation of the last step, as a fraction.", last_.hfu);
    out.add("tokens_per_second", "Token rate of the last step.", last_.tokens_per_second);
    out.add("flops_per_second", "Model FLOP rate of the last step.", last_.flops_per_second);
    out.add("metric", "The last value of each of the job's own metrics.", "name", metrics_);
    out.add("steps_total", "Steps of this run.", std::optional(total_->steps));
    out.add("tokens_total", "Tokens of this run.", total.tokens);
    out.add("samples_total", "Samples of this run.", total.samples);
    out.add("model_flops_total", "Forward and backward FLOPs of this run.", std::optional(total.flops.model()));
    out.add("step_seconds_total", "Time in steps.", std::optional(total.seconds));
    out.add("compute_seconds_total", "Time that the mean rank computed.", std::optional(total.time.compute));
    out.add("waiting_seconds_total", "Time that the mean rank waited for others.", total.time.waiting);
    out.add("phase_seconds_total", "Time of the mean rank in each phase.", "phase", total.time.phases);
  }

  void replace_file() const {
    Exposition out(std::filesystem::path(name_).stem().string());
    out.add("ranks", "Ranks in the job.", ranks_);
    out.add("parameters", "Parameters of the whole model.", parameters_);
    if (total_) add_steps(out);
    out.add("events_total", "Events of this run.", "kind", events_);
    out.add("goodput", "Share of the finished run's wall time that was spent in steps.", goodput_);

    std::ofstream draft(draft_, std::ios::binary);
    draft << out.text();
    draft.close();
    if (draft && std::rename(draft_.c_str(), path_.c_str()) == 0) return;
    const int error = errno;
    std::remove(draft_.c_str());
    throw std::system_error(error, std::generic_category(), name_);
  }

  std::string name_;
  std::filesystem::path path_;
  std::string draft_;
  Clock::time_point due_;

  std::optional<int> ranks_;
  std::optional<std::int64_t> parameters_;
  std::optional<StepRecord> total_;
  StepRecord last_;
  Series metrics_;
  Series events_;
  std::optional<double> goodput_;
};

}  // namespace

std::unique_ptr<Sink> prometheus_sink(const std::string& path, const std::string& run_id) {
  return std::make_unique<PrometheusSink>(path, run_id);
}

}  // namespace apex_hooks
