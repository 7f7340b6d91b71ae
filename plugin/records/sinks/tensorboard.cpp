// TensorBoard event files. The three small messages are encoded here: LibTorch brings a protobuf of its own, and a
// second copy in the process clashes with it.
#include <bit>
#include <cstring>

#include <boost/crc.hpp>
#include <fmt/format.h>

#include "common/clock.h"
#include "plugin/records/sinks/append_file.h"
#include "plugin/records/sinks/sink.h"
#include "plugin/records/text.h"
#include "plugin/records/totals.h"

namespace apex_hooks {
namespace {

// Each is a field's number times 8, plus its wire type (tensorboard/compat/proto/event.proto and summary.proto).
constexpr char kEventWallTime = 0x09;
constexpr char kEventStep = 0x10;
constexpr char kEventFileVersion = 0x1A;
constexpr char kEventSummary = 0x2A;
constexpr char kEventSessionLog = 0x3A;
constexpr char kSummaryValue = 0x0A;
constexpr char kValueTag = 0x0A;
constexpr char kValueSimple = 0x15;
constexpr std::string_view kSessionStart = "\x08\x01";

void put_fixed(std::string& out, auto number) {
  static_assert(std::endian::native == std::endian::little);
  out.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void put_varint(std::string& out, std::uint64_t number) {
  for (; number >= 0x80; number >>= 7) out += static_cast<char>(number | 0x80);
  out += static_cast<char>(number);
}

void put_bytes(std::string& out, char field, std::string_view bytes) {
  out += field;
  put_varint(out, bytes.size());
  out += bytes;
}

#ifdef __x86_64__
// CRC-32C by the byte costs as much as all the rest of a step's records.
[[gnu::target("sse4.2")]] std::uint32_t crc32c(std::string_view bytes) {
  std::uint64_t crc = 0xFFFFFFFF;
  for (std::uint64_t word = 0; bytes.size() >= sizeof word; bytes.remove_prefix(sizeof word)) {
    std::memcpy(&word, bytes.data(), sizeof word);
    crc = __builtin_ia32_crc32di(crc, word);
  }
  for (const char byte : bytes) crc = __builtin_ia32_crc32qi(crc, byte);
  return ~crc;
}
#else
std::uint32_t crc32c(std::string_view bytes) {
  return boost::crc<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true>(bytes.data(), bytes.size());
}
#endif

void put_checksum(std::string& out, std::size_t from) {
  put_fixed(out, std::rotr(crc32c(std::string_view(out).substr(from)), 15) + 0xA282EAD8U);
}

std::string new_file_in(const std::string& folder, const std::string& run_id) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw std::system_error(error, folder);
  // TensorBoard reads files in the order of their names, so the time has a fixed width.
  return std::filesystem::path(folder) / fmt::format("events.out.tfevents.{:017.6f}.{}", unix_time(), run_id);
}

class TensorBoardSink : public Sink {
 public:
  explicit TensorBoardSink(const std::string& path) : file_(path, AppendFile::Format::binary) {
    file_.add_header(event(unix_time(), 0, kEventFileVersion, "brain.Event:2"));
  }

  void write(const Record& record) override {
    if (const auto* step = std::get_if<StepRecord>(&record)) write_step(*step);
    if (const auto* run = std::get_if<RunRecord>(&record)) {
      // Tells TensorBoard to drop an earlier run's points from this step on.
      file_.add(event(run->started, run->first_step, kEventSessionLog, kSessionStart), true);
    }
  }

  void flush() override { file_.flush(); }

 private:
  void write_step(const StepRecord& step) {
    const auto steps = static_cast<double>(step.steps);
    summary_.clear();
    scalar("loss", step.loss);
    scalar("utilisation/mfu", step.mfu);
    scalar("utilisation/hfu", step.hfu);
    scalar("throughput/tokens_per_second", step.tokens_per_second);
    scalar("throughput/samples_per_second", samples_per_second(step));
    scalar("throughput/flops_per_second", step.flops_per_second);
    scalar("seconds/step", step.seconds / steps);
    scalar("seconds/compute", step.time.compute / steps);
    if (step.time.waiting) scalar("seconds/waiting", *step.time.waiting / steps);
    for (const auto& [name, seconds] : step.time.phases) scalar("phases/" + valid_utf8(name), seconds / steps);
    for (const auto& [name, value] : step.metrics) scalar("metrics/" + valid_utf8(name), value);
    file_.add(event(step.ended, step.step, kEventSummary, summary_), false);
  }

  void scalar(std::string_view tag, std::optional<double> figure) {
    if (!figure) return;
    message_.clear();
    put_bytes(message_, kValueTag, tag);
    message_ += kValueSimple;
    put_fixed(message_, static_cast<float>(*figure));
    put_bytes(summary_, kSummaryValue, message_);
  }

  // An Event in its frame: its length, and then its bytes, each followed by a checksum.
  std::string_view event(double time, std::int64_t step, char field, std::string_view content) {
    message_.assign(1, kEventWallTime);
    put_fixed(message_, time);
    message_ += kEventStep;
    put_varint(message_, step);
    put_bytes(message_, field, content);

    frame_.clear();
    put_fixed(frame_, std::uint64_t{message_.size()});
    put_checksum(frame_, 0);
    frame_ += message_;
    put_checksum(frame_, frame_.size() - message_.size());
    return frame_;
  }

  AppendFile file_;
  std::string summary_;  // the three buffers are kept so that a step allocates nothing
  std::string message_;
  std::string frame_;
};

}  // namespace

std::unique_ptr<Sink> tensorboard_sink(const std::string& folder, const std::string& run_id) {
  return std::make_unique<TensorBoardSink>(new_file_in(folder, run_id));
}

}  // namespace apex_hooks
