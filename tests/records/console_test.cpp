#include "tests/records/sink_fixture.h"

namespace apex_hooks {
namespace {

using testing::HasSubstr;
using Console = SinkTest;

std::vector<Record> whole_job() {
  return {samples::run(),        CheckRecord{"layout"}, CheckRecord{"replicas"}, samples::parameters(),
          CheckRecord{"shapes"}, samples::step(1),      samples::event(),        samples::summary()};
}

TEST_F(Console, ShowsAWholeJob) {
  const Printed printed = run_job({.log_path = "run.jsonl"}, whole_job());
  EXPECT_EQ(printed.out, R"(apex-hooks
  run         8 ranks on 2 hosts, tensor 2 x data 4
  device      NVIDIA H100 80GB HBM3, 8 GPUs
  peak        fp32 67.0T, bf16 989T FLOP/s per GPU (table)
  log         run.jsonl
  checks      passed: layout, replicas
  parameters  844,038 total, all trainable, 696,582 active per token
                blocks     715,910  84.8%
                embedding  128,000  15.2%
                norm           128   0.0%
  per rank    422,000 (1.61 MiB) to 524,288 (2.00 MiB)
  checks      passed: shapes

  step     1  loss  6.9100   500 ms      2,048 tokens/s  8.87 GFLOP/s  MFU 25.0%  waiting 40%

apex-hooks summary
  steps       100 in 50.0 s, 500 ms each, 102,400 tokens
  throughput  2,048 tokens/s, 12.0 GFLOP/s
  MFU         21.0%, HFU 28.0%, 22.0% with full attention
  time        compute 50.0%, waiting 46.0%, data 4.0%
  MPI         2,400 calls, 3.00 GiB, 23.0 s per rank
  goodput     80.0% of 62.5 s, eval 10.0 s, startup 2.50 s
  memory      device peak 40.0 GiB on rank 6, host peak 300 MiB on rank 1
  modules     blocks.*.ffn   420 GFLOP  70.0%
              head           120 GFLOP  20.0%
              (no module)   60.0 GFLOP  10.0%
  uncounted   aten::_fft_r2c (200 calls)
  note        attention with a mask tensor counts in full
)");
  EXPECT_EQ(printed.err, "apex-hooks: straggler at step 40, rank 3 on n2: computes twice as long as its peers\n");
}

TEST_F(Console, KeepsNoCheckBackOnceFlushed) {
  Publisher publisher({.log = false});
  EXPECT_EQ(capture([&] { publish(publisher, {CheckRecord{"a"}, CheckRecord{"b"}}); }).out,
            "  checks      passed: a, b\n");
}

TEST_F(Console, AWarningComesAfterTheStartUpBlock) {
  const Printed printed = capture([] {
    dup2(STDOUT_FILENO, STDERR_FILENO);
    Publisher publisher({.log = false});
    publish(publisher,
            {CheckRecord{"a"}, CheckRecord{"b", Status::warn, "slow"}, CheckRecord{"c"}, ParametersRecord()});
  });
  EXPECT_EQ(printed.out,
            "  checks      passed: a, c\n  parameters  unknown\n"
            "\napex-hooks: warning from check b: slow\n\n");
}

TEST_F(Console, QuietKeepsOnlyWarnings) {
  const Printed printed = run_job({.console = false}, whole_job());
  EXPECT_EQ(printed.out, "");
  EXPECT_THAT(printed.err, HasSubstr("straggler"));
}

TEST_F(Console, PrintsAFailedCheckOnceAndWhole) {
  const std::string message = to_string({{.what = "wrong shape", .expected = "[4]", .got = "[5]"}});
  const Printed printed = run_job({}, {CheckRecord{"shapes", Status::fail, message}});
  EXPECT_EQ(printed.out, "");
  EXPECT_EQ(printed.err, "\napex-hooks: check shapes failed: wrong shape\n  expected: [4]\n  got:      [5]\n\n");
}

TEST_F(Console, ShowsTheFirstStepAndThenAtMostTwoASecond) {
  std::vector<Record> steps;
  for (int step = 1; step <= 1000; ++step) steps.emplace_back(samples::step(step));
  const auto start = std::chrono::steady_clock::now();
  const Printed printed = run_job({.log = false}, steps);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  EXPECT_THAT(printed.out, testing::ContainsRegex("^\n  step +1 "));
  EXPECT_LE(std::ranges::count(printed.out, '%') / 2, 1 + 2 * elapsed.count());  // MFU and waiting
}

TEST_F(Console, ControlCharactersStayText) {
  RunRecord run;
  run.device = "a\x1b[2J\n\xC2\x9B\xFF\xC3\xA9";
  const Printed printed = run_job({}, {run, EventRecord{.kind = "warning", .message = "b\rc"}});
  EXPECT_THAT(printed.out, HasSubstr("a\\x1b[2J\\x0a\\x9b\uFFFD\u00E9\n"));
  EXPECT_EQ(printed.err, "apex-hooks: warning: b\\x0dc\n");
}

}  // namespace
}  // namespace apex_hooks
