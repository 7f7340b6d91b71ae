#include <array>
#include <atomic>
#include <csignal>
#include <future>
#include <semaphore>
#include <thread>

#include <sys/wait.h>

#include "tests/records/sink_fixture.h"

namespace apex_hooks {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using Publishing = SinkTest;

SinkOptions with_callback(RecordCallback callback, bool log = true) {
  return {.log = log, .log_path = "run.jsonl", .console = false, .callbacks = {std::move(callback)}};
}

struct Tally {
  std::int64_t records = 0;
  std::int64_t steps = 0;
  std::int64_t tokens = 0;
  bool summary = false;

  void add(const Record& record) {
    summary |= std::holds_alternative<SummaryRecord>(record);
    if (const auto* step = std::get_if<StepRecord>(&record)) {
      ++records;
      steps += step->steps;
      tokens += *step->tokens;
    }
  }
};

TEST_F(Publishing, RecordsArriveWithoutAFlushOnAnotherThread) {
  std::promise<std::thread::id> called;
  Publisher publisher(with_callback([&](const Record&) { called.set_value(std::this_thread::get_id()); }));
  publisher.publish(samples::run());
  auto caller = called.get_future();
  ASSERT_EQ(caller.wait_for(kPatience), std::future_status::ready);
  EXPECT_NE(caller.get(), std::this_thread::get_id());
}

TEST_F(Publishing, EachThreadsRecordsKeepTheirOrder) {
  std::array<std::int64_t, 4> last = {};
  Publisher publisher(with_callback([&](const Record& record) {
    const auto& step = std::get<StepRecord>(record);
    EXPECT_EQ(step.step, ++last.at(step.slowest_rank));
  }));
  const auto train = [&](int thread) {
    for (StepRecord step; ++step.step <= 3000;) {
      step.slowest_rank = thread;
      publisher.publish(step);
      if (step.step % 1000 == 0) publisher.flush(kPatience);
    }
  };
  {
    const std::jthread threads[] = {std::jthread(train, 0), std::jthread(train, 1), std::jthread(train, 2),
                                    std::jthread(train, 3)};
  }
  EXPECT_THAT(last, testing::Each(3000));
}

TEST_F(Publishing, DestructionDeliversWhatWasNotFlushed) {
  Publisher({.log_path = "run.jsonl", .console = false}).publish(samples::step(1));
  EXPECT_THAT(logged<int>("step", "step"), ElementsAre(1));
}

TEST_F(Publishing, ACallbackThatThrowsCostsOneWarningAndIsStillCalled) {
  Tally tally;
  const auto thrower = [&](const Record& record) {
    tally.add(record);
    if (tally.records == 1) throw std::runtime_error("no network");
    throw 42;
  };
  const Printed printed = run_job(with_callback(thrower), {samples::step(1), samples::step(2), samples::step(3)});
  EXPECT_EQ(printed.err, "apex-hooks: warning: callback 1 failed: no network. Training goes on.\n");
  EXPECT_EQ(tally.records, 3);
  EXPECT_THAT(logged<std::string>("event", "kind"), ElementsAre("sink"));
}

TEST_F(Publishing, AStuckSinkHoldsUpNeitherTheOthersNorTheEndOfTheJob) {
  const auto release = std::make_shared<std::binary_semaphore>(0);
  std::promise<void> freed;
  std::atomic<int> calls = 0;
  capture([&] {
    const std::shared_ptr<void> when_freed(nullptr, [&](void*) { freed.set_value(); });
    Publisher publisher(with_callback([&calls, release, when_freed](const Record&) {
      ++calls;
      release->acquire();
    }));
    for (int step = 1; step <= 3; ++step) publisher.publish(samples::step(step));
    publisher.flush(500ms);
  });
  EXPECT_THAT(logged<int>("step", "step"), ElementsAre(1, 2, 3));
  EXPECT_THAT(logged<std::string>("event", "message"), testing::Contains(HasSubstr("callback 1 has taken no record")));
  release->release();
  freed.get_future().wait();
  EXPECT_EQ(calls, 1) << "called after the publisher was gone";
}

TEST_F(Publishing, AFlushThatGivesUpEarlyIsNoFault) {
  std::promise<void> release;
  const Printed printed = capture([&] {
    Publisher publisher(with_callback([released = release.get_future().share()](const Record&) { released.wait(); }));
    publisher.publish(samples::run());
    publisher.flush(10ms);
    release.set_value();
    publisher.flush(kPatience);
  });
  EXPECT_EQ(printed.err, "");
}

TEST_F(Publishing, ALongBacklogIsMergedAndLosesNoTotals) {
  constexpr std::int64_t kSteps = 200'000;
  std::promise<void> release;
  Tally tally;
  const auto blocked = [&, released = release.get_future().share()](const Record& record) {
    released.wait();
    tally.add(record);
  };
  const Printed printed = capture([&] {
    Publisher publisher(with_callback(blocked, false));
    StepRecord step;
    step.tokens = 3;
    while (++step.step <= kSteps) publisher.publish(step);
    publisher.publish(samples::summary());
    publisher.flush(0s);
    release.set_value();
    publisher.flush(kPatience);
  });
  EXPECT_LE(tally.records, 2 * 65'536);  // the batch in hand, and the queue
  EXPECT_EQ(tally.steps, kSteps);
  EXPECT_EQ(tally.tokens, 3 * kSteps);
  EXPECT_TRUE(tally.summary);
  EXPECT_THAT(printed.err, HasSubstr("callback 1"));
}

TEST_F(Publishing, ASlowSinkIsGivenItsLastStepsAsOne) {
  Tally tally;
  const auto slow = [&](const Record& record) {
    std::this_thread::sleep_for(10ms);
    tally.add(record);
  };
  capture([&] {
    Publisher publisher(with_callback(slow, false));
    for (int step = 1; step <= 2000; ++step) publisher.publish(samples::step(step));
    publisher.flush(500ms);
  });
  EXPECT_LT(tally.records, 1000);
  EXPECT_EQ(tally.steps, 2000);
}

TEST_F(Publishing, AClosedStdoutCostsOneWarningAndNoSignal) {
  const Printed printed = capture([] {
    std::array<int, 2> ends = {};
    ASSERT_EQ(pipe(ends.data()), 0);
    dup2(ends[1], STDOUT_FILENO);
    for (const int end : ends) close(end);
    Publisher publisher({.log_path = "run.jsonl"});
    publish(publisher, {samples::run(), samples::step(1)});
    publish(publisher, {samples::summary()});
  });
  EXPECT_EQ(printed.err, "apex-hooks: warning: the console failed: stdout: Broken pipe. Training goes on.\n");
  EXPECT_THAT(logged<std::string>("event", "kind"), ElementsAre("sink"));
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  EXPECT_FALSE(sigismember(&blocked, SIGPIPE));
  EXPECT_EQ(signal(SIGPIPE, SIG_DFL), SIG_DFL);
}

TEST_F(Publishing, AForkedChildNeitherWritesNorHangs) {
  std::optional<Publisher> publisher(SinkOptions{.log_path = "run.jsonl", .console = false});
  publisher->publish(samples::step(1));
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    publish(*publisher, {samples::step(99)});
    publisher.reset();
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  publish(*publisher, {samples::step(2)});
  EXPECT_THAT(logged<int>("step", "step"), ElementsAre(1, 2));
}

}  // namespace
}  // namespace apex_hooks
