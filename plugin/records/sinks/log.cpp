// The JSON Lines log.
#include "plugin/records/json_line.h"
#include "plugin/records/sinks/append_file.h"
#include "plugin/records/sinks/sink.h"

namespace apex_hooks {
namespace {

class LogSink : public Sink {
 public:
  LogSink(const std::string& path, std::string run_id)
      : file_(path, AppendFile::Format::lines), run_id_(std::move(run_id)) {}

  void write(const Record& record) override {
    line_.clear();
    append_json_line(line_, record, run_id_);
    line_.push_back('\n');
    const std::string_view line(line_.data(), line_.size());
    if (std::holds_alternative<RunRecord>(record)) {
      file_.add_header(line);
    } else {
      file_.add(line, !std::holds_alternative<StepRecord>(record));
    }
  }

  void flush() override { file_.flush(); }

 private:
  AppendFile file_;
  std::string run_id_;
  fmt::memory_buffer line_;
};

}  // namespace

std::unique_ptr<Sink> log_sink(const std::string& path, const std::string& run_id) {
  return std::make_unique<LogSink>(path, run_id);
}

}  // namespace apex_hooks
