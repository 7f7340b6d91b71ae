// Damaged logs. For a longer run, under the sanitizers: RC_PARAMS=max_success=20000 report_test --gtest_filter=Fuzz.*
#include <sstream>

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>
#include <rapidcheck.h>

#include "plugin/records/report/report.h"
#include "tests/records/samples.h"

namespace apex_hooks::report {
namespace {

using nlohmann::json;

std::size_t pick(std::size_t count) { return *rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, count)); }

// A job that is resumed, and whose second run does not finish.
std::vector<Record> records() {
  RunRecord resumed = samples::run();
  resumed.first_step = 2;
  return {samples::run(),     CheckRecord{"a"}, samples::parameters(), samples::step(1), samples::step(2),
          samples::summary(), resumed,          samples::step(2),      samples::step(3), samples::event()};
}

void expect_a_sound_report(const std::string& text) {
  Logs logs;
  std::istringstream log(text);
  try {
    logs.read("log", log);
  } catch (const std::runtime_error& error) {
    RC_ASSERT(std::string_view(error.what()).starts_with("cannot read log: it h"));  // a newer schema, or no records
    return;
  }
  const std::string page = html_report(logs);
  for (const char* unsound : {"nan,", "nan ", "inf,", "inf ", "nan%", "inf%", "nan\"", "inf\"", "<u>", "\x1b"}) {
    if (page.find(unsound) != std::string::npos) RC_FAIL(page.substr(page.find(unsound) - 60, 120));
  }
  RC_ASSERT(terminal_report(logs).find('\x1b') == std::string::npos);
}

TEST(Fuzz, ExtremeValues) {
  const json extremes = json::parse(R"([null, 0, -1, 1, 2, 0.5, 1e-320, 1e-30, 1e30, 1.7e308, -1.7e308, 2147483647,
      9007199254740992, -9007199254740992, 9223372036854775807, -9223372036854775808, 18446744073709551615,
      "", ".", "<u>\u001b\n", "fail", [], {}])");
  EXPECT_TRUE(rc::check([&] {
    std::string log;
    for (const Record& record : records()) {
      json line = json::parse(to_json_line(record));
      const json leaves = line.flatten();
      for (std::size_t changes = pick(8); changes > 0; --changes) {
        const auto leaf = std::next(leaves.begin(), static_cast<std::ptrdiff_t>(pick(leaves.size())));
        const json& value = extremes[pick(extremes.size())];
        // Most changes keep the type, or the reader would let few lines through.
        if (leaf->is_number() == value.is_number() || value.is_null() || pick(20) == 0) {
          line[json::json_pointer(leaf.key())] = value;
        }
      }
      log += line.dump() + '\n';
    }
    expect_a_sound_report(log);
  }));
}

TEST(Fuzz, DamagedBytes) {
  EXPECT_TRUE(rc::check([] {
    std::string log;
    for (const Record& record : records()) log += to_json_line(record) + '\n';
    for (std::size_t changes = pick(10); changes > 0; --changes) {
      const std::string piece =
          log.substr(pick(log.size()), pick(20)) + std::string(pick(2), static_cast<char>(pick(256)));
      log.replace(pick(log.size()), pick(20), piece);
    }
    expect_a_sound_report(log);
  }));
}

}  // namespace
}  // namespace apex_hooks::report
