#include "plugin/records/report/reader.h"

#include <cmath>
#include <sstream>

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "tests/records/samples.h"

namespace apex_hooks::report {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

struct Read {
  std::vector<Record> records;
  Skipped skipped;
};

Read read(const std::string& text) {
  Read result;
  std::istringstream log(text);
  result.skipped = read_records(log, [&](Record&& record, auto) { result.records.push_back(std::move(record)); });
  return result;
}

StepRecord only_step(const std::string& text) { return std::get<StepRecord>(read(text).records.at(0)); }

TEST(Reader, ReadsBackEveryTypeOfRecord) {
  for (const Record& record : std::vector<Record>{samples::run(), CheckRecord{"a", Status::warn, "b\n\"c\""},
                                                  samples::parameters(), samples::step(3), samples::event(),
                                                  samples::summary(), RunRecord(), StepRecord(), SummaryRecord()}) {
    EXPECT_EQ(to_json_line(read(to_json_line(record)).records.at(0)), to_json_line(record));
  }
}

TEST(Reader, NumbersComeBackExactly) {
  EXPECT_TRUE(rc::check([](std::uint64_t flops, std::int64_t tokens, double seconds) {
    StepRecord step;
    step.flops.masked = flops;
    step.tokens = tokens;
    step.seconds = seconds;
    const StepRecord back = only_step(to_json_line(step));
    RC_ASSERT(back.flops.masked == step.flops.masked);
    RC_ASSERT(back.tokens == step.tokens);
    RC_ASSERT(back.seconds == seconds);
  }));
}

TEST(Reader, TakesFieldsInAnyOrderAndIgnoresWhatItDoesNotKnow) {
  const StepRecord step = only_step(
      "{\"type\":\"weather\"}\n"
      R"({"mfu": 0.5, "new": [1], "tokens": 1024.0, "loss": null, "seconds": null, "step": 7, "type": "step"})");
  EXPECT_EQ(step.step, 7);
  EXPECT_EQ(step.steps, 1);
  EXPECT_EQ(step.mfu, 0.5);
  EXPECT_EQ(step.tokens, 1024);
  EXPECT_EQ(step.loss, std::nullopt);
  EXPECT_TRUE(std::isnan(step.seconds));
}

TEST(Reader, TakesByteOrderMarksCarriageReturnsAndBlankLines) {
  const std::string line = to_json_line(samples::step(1));
  const Read result = read("\xEF\xBB\xBF" + line + "\r\n\r\n \n\xEF\xBB\xBF" + line + "\r\n");
  EXPECT_EQ(result.records.size(), 2);
  EXPECT_EQ(result.skipped.lines, 0);
}

TEST(Reader, ALogCutAnywhereGivesItsWholeLinesWithoutComplaint) {
  const std::string line = to_json_line(samples::step(1)) + '\n';
  for (std::size_t cut = 0; cut < line.size() - 1; ++cut) {
    const Read result = read(line + line.substr(0, cut));
    ASSERT_EQ(result.records.size(), 1) << cut;
    ASSERT_EQ(result.skipped.lines, 0) << cut;
  }
}

TEST(Reader, SkipsADamagedLineAndNamesIt) {
  const std::pair<std::string, const char*> cases[] = {
      {R"({"type":"st)", "not a whole JSON object"},
      {std::string(100'000, '['), "not a whole JSON object"},
      {std::string(8, '\0'), "not a whole JSON object"},
      {"{\"type\":\"caf\xE9\"}", "not UTF-8"},
      {R"({"step":1})", "no `type`"},
      {R"({"type":"step","loss":"low"})", "`loss`"},
      {R"({"type":"step","tokens":1.5})", "`tokens`"},
      {R"({"type":"step","tokens":9223372036854775808})", "`tokens`"},
      {R"({"type":"step","steps":0})", "out of range"},
      {R"({"type":"run","first_step":-9223372036854775808})", "out of range"},
      {R"({"type":"run","ranks":4294967296})", "`ranks`"},
      {R"({"type":"check","status":"fine"})", "`status`"}};
  for (const auto& [line, cause] : cases) {
    const Read result = read("\n" + line + '\n' + to_json_line(samples::event()));
    EXPECT_EQ(result.records.size(), 1) << cause;
    EXPECT_THAT(result.skipped.first, testing::AllOf(testing::StartsWith("line 2: "), HasSubstr(cause)));
  }
}

TEST(Reader, RefusesANewerSchemaByName) {
  EXPECT_THAT([] { read(R"({"type":"run","schema":2,"ranks":"many"})"); },
              ThrowsMessage<std::runtime_error>(HasSubstr("it has schema 2, and this apex-hooks reads schema 1")));
}

}  // namespace
}  // namespace apex_hooks::report
