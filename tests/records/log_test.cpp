#include <map>
#include <thread>

#include <sys/resource.h>

#include "tests/records/sink_fixture.h"

namespace apex_hooks {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::MatchesRegex;
using testing::ThrowsMessage;
using Log = SinkTest;

SinkOptions log_only(const std::string& path = "run.jsonl") { return {.log_path = path, .console = false}; }

TEST_F(Log, AppendsAndGivesEachRunItsOwnId) {
  for (int job = 1; job <= 2; ++job) run_job(log_only(), {samples::run(), samples::step(job)});
  EXPECT_THAT(logged<int>("step", "step"), ElementsAre(1, 2));
  const auto ids = logged<std::string>("run", "run_id");
  EXPECT_EQ(logged<std::string>("step", "run_id"), ids);
  EXPECT_NE(ids.at(0), ids.at(1));
}

TEST_F(Log, HalfALineDoesNotSwallowTheNextRecord) {
  std::ofstream("run.jsonl") << R"({"type":"st)";
  run_job(log_only(), {samples::run()});
  EXPECT_THAT(read("run.jsonl"), testing::StartsWith("{\"type\":\"st\n{\"type\":\"run\","));
}

TEST_F(Log, TwoJobsOnOnePathTearNoLine) {
  constexpr int kSteps = 1000;
  const auto job = [] {
    Publisher publisher(log_only());
    for (int step = 1; step <= kSteps; ++step) {
      publisher.publish(samples::step(step));
      if (step % 20 == 0) publisher.flush(kPatience);
    }
  };
  {
    const std::jthread first(job);
    const std::jthread second(job);
  }
  std::map<std::string, int> steps;
  for (const std::string& id : logged<std::string>("step", "run_id")) ++steps[id];
  EXPECT_THAT(steps, ElementsAre(testing::Pair(testing::_, kSteps), testing::Pair(testing::_, kSteps)));
}

TEST_F(Log, JobsStartedInOneSecondGetTheirOwnFiles) {
  const Publisher first({});
  const Publisher second({});
  EXPECT_THAT(first.log_path(), MatchesRegex("apex-hooks-[0-9]{8}-[0-9]{6}-[0-9a-f]{8}\\.jsonl"));
  EXPECT_NE(first.log_path(), second.log_path());
  EXPECT_TRUE(std::filesystem::exists(second.log_path()));
}

TEST_F(Log, APathThatCannotBeWrittenIsRefusedByName) {
  const auto refused = [](const char* cause, const char* flag) {
    return ThrowsMessage<CheckError>(AllOf(HasSubstr(cause), HasSubstr(flag)));
  };
  std::ofstream("file") << "text";
  EXPECT_THAT([] { Publisher({.tensorboard = "file/tb"}); }, refused("file/tb: Not a directory", "--apex-tensorboard"));
  EXPECT_THAT([] { Publisher({.prometheus = "no/a.prom"}); }, refused("no/a.prom: No such file", "--apex-prometheus"));
  EXPECT_THAT([] { Publisher(log_only("no/run.jsonl")); }, refused("no/run.jsonl: No such file", "--apex-log"));
  EXPECT_THAT([] { Publisher(log_only(".")); }, refused("Is a directory", "--apex-log"));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator("."), {}), 1) << "something was left behind";
}

TEST_F(Log, IsNotOverwrittenByAMistypedPrometheusPath) {
  run_job(log_only(), {samples::step(1)});
  EXPECT_THAT([] { Publisher({.prometheus = "run.jsonl"}); }, ThrowsMessage<CheckError>(HasSubstr("looks like a log")));
  EXPECT_THAT(logged<int>("step", "step"), ElementsAre(1));
}

TEST_F(Log, DoesNotTakeThePlaceOfAClosedStdout) {
  capture([] {
    close(STDOUT_FILENO);
    Publisher publisher({.log_path = "run.jsonl"});
    publish(publisher, {samples::run(), samples::step(1)});
  });
  EXPECT_THAT(logged<int>("step", "step"), ElementsAre(1));
}

TEST_F(Log, AFullDiskCostsOneWarning) {
  const Printed printed = capture([] {
    Publisher publisher(log_only("/dev/full"));
    for (int step = 1; step <= 3; ++step) publish(publisher, {samples::step(step)});
  });
  EXPECT_EQ(printed.err,
            "apex-hooks: warning: the log failed: /dev/full: No space left on device. Training goes on.\n");
}

// Going past the size limit also raises SIGXFSZ, which would end this test if a sink's thread took it.
TEST_F(Log, ADiskThatFillsMidLineLeavesWholeLinesAndLosesNothingOnceFreed) {
  capture([] {
    Publisher publisher(log_only());
    publish(publisher, {samples::step(1)});
    rlimit roomy{};
    getrlimit(RLIMIT_FSIZE, &roomy);
    const rlimit tight{.rlim_cur = 2 * std::filesystem::file_size("run.jsonl") + 100, .rlim_max = roomy.rlim_max};
    setrlimit(RLIMIT_FSIZE, &tight);
    publish(publisher, {samples::step(2), samples::step(3)});
    setrlimit(RLIMIT_FSIZE, &roomy);
    EXPECT_THAT(logged<int>("step", "step"), ElementsAre(1, 2));
    publish(publisher, {samples::step(4)});
  });
  EXPECT_THAT(logged<int>("step", "step"), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(logged<std::string>("event", "message"), ElementsAre(HasSubstr("File too large")));
}

TEST_F(Log, ARemovedFolderCostsOneWarningAndTheLogGoesOnOnceItIsBack) {
  std::filesystem::create_directory("logs");
  const Printed printed = capture([] {
    Publisher publisher(log_only("logs/run.jsonl"));
    publish(publisher, {samples::run(), samples::step(1)});
    std::filesystem::remove_all("logs");
    publish(publisher, {samples::step(2)});
    std::filesystem::create_directory("logs");
    publish(publisher, {samples::step(3)});
  });
  EXPECT_EQ(printed.err,
            "apex-hooks: warning: the log failed: logs/run.jsonl: No such file or directory. Training goes on.\n");
  EXPECT_THAT(logged<int>("run", "ranks", "logs/run.jsonl"), ElementsAre(8));
  EXPECT_THAT(logged<int>("step", "step", "logs/run.jsonl"), ElementsAre(2, 3));
}

}  // namespace
}  // namespace apex_hooks
