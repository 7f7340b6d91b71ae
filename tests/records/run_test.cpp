#include <sstream>

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "plugin/records/json_line.h"
#include "plugin/records/report/report.h"
#include "plugin/records/report/verdict.h"
#include "tests/records/samples.h"

namespace apex_hooks::report {
namespace {

using testing::HasSubstr;

std::string lines(const std::vector<Record>& records, std::string_view run_id = "") {
  fmt::memory_buffer text;
  for (const Record& record : records) {
    append_json_line(text, record, run_id);
    text.push_back('\n');
  }
  return fmt::to_string(text);
}

// Steps of half a second.
std::string job(int first, int last, int every = 1) {
  RunRecord run = samples::run();
  run.first_step = first;
  std::vector<Record> records = {run};
  for (int number = first + every - 1; number <= last; number += every) {
    StepRecord step = samples::step(number);
    step.steps = every;
    step.seconds *= every;
    records.emplace_back(step);
  }
  return lines(records);
}

Logs logs_of(const std::vector<std::string>& texts) {
  Logs logs;
  for (const std::string& text : texts) {
    std::istringstream log(text);
    logs.read("log", log);
  }
  return logs;
}

std::string verdict(const std::vector<Record>& records) { return verdict_of(logs_of({lines(records)}).runs.at(0)); }

TEST(Runs, WithoutASummaryAreTheSumOfTheirSteps) {
  const SummaryRecord summary = logs_of({job(1, 10)}).runs.at(0).summary;
  EXPECT_EQ(summary.steps, 10);
  EXPECT_EQ(summary.seconds, 5);
  EXPECT_EQ(summary.tokens, 10'240);
  EXPECT_EQ(summary.flops.model(), 44'338'053'120);
  EXPECT_DOUBLE_EQ(*summary.mfu, 0.25);
}

TEST(Runs, ThatShareALogAreToldApart) {
  const Logs logs = logs_of({lines({samples::run()}, "a") + lines({samples::run(), samples::step(1)}, "b") +
                             lines({samples::step(1), samples::step(2)}, "a")});
  ASSERT_EQ(logs.runs.size(), 2);
  EXPECT_EQ(logs.runs[0].summary.steps, 2);
  EXPECT_EQ(logs.runs[1].summary.steps, 1);
  EXPECT_EQ(logs.runs[1].name, "log #2");
}

TEST(LostTime, IsTheStepsDoneTwiceInOneLogOrAcrossTwo) {
  const std::string expected = "20 steps done twice: 10.0 s lost, 14.3% of the time in steps";  // of 140 steps
  EXPECT_EQ(lost_time(logs_of({job(1, 100) + job(81, 120)})), expected);
  EXPECT_EQ(lost_time(logs_of({job(1, 100), job(81, 120)})), expected);
}

TEST(LostTime, TakesItsPartOfARecordOfSeveralSteps) {
  EXPECT_THAT(lost_time(logs_of({job(1, 100, 10) + job(88, 90)})), HasSubstr("13 steps done twice: 6.50 s"));
}

TEST(LostTime, CountsEachAttemptOnceWhenAJobGoesBackFurther) {
  const Logs logs = logs_of({job(1, 100) + job(81, 90) + job(81, 80) + job(51, 100)});
  EXPECT_EQ(logs.runs[0].lost.steps, 50);
  EXPECT_EQ(logs.runs[1].lost.steps, 10);
  EXPECT_EQ(logs.runs[3].lost.steps, 0);
}

TEST(LostTime, IsNoneForACleanResumeOrForSeparateExperiments) {
  EXPECT_EQ(lost_time(logs_of({job(1, 10) + job(11, 20)})), "");
  EXPECT_EQ(lost_time(logs_of({job(1, 10) + job(1, 10)})), "");
  EXPECT_EQ(lost_time(logs_of({job(11, 20), job(11, 20)})), "");
  EXPECT_EQ(lost_time(logs_of({job(1, 10), job(6, 20), job(6, 20)})).substr(0, 8), "5 steps ");
}

TEST(Verdict, NamesTheRankThatTheOthersWaitFor) {
  EXPECT_EQ(verdict({samples::summary()}), "MFU 21%: 46% of the step waits on rank 3, host n2");
}

TEST(Verdict, BlamesNobodyWhereAllWaitAlike) {
  SummaryRecord summary = samples::summary();
  for (RankRecord& rank : summary.by_rank) rank.waiting = 23 + 0.1 * rank.rank;
  EXPECT_EQ(verdict({summary}), "MFU 21%: 46% of the step waits for other ranks");
}

TEST(Verdict, WithoutASummaryBlamesOnlyANamedStraggler) {
  EXPECT_EQ(verdict({samples::step(1)}), "MFU 25%: 40% of the step waits for other ranks");
  EXPECT_EQ(verdict({samples::step(1), samples::event()}), "MFU 25%: 40% of the step waits on rank 3, host n2");
}

TEST(Verdict, NamesTheLargestCost) {
  SummaryRecord summary = samples::summary();
  summary.time = {.compute = 30, .waiting = 6, .phases = {{"data", 14}}};
  EXPECT_EQ(verdict({summary}), "MFU 21%: 28% of the step goes to data");
  summary.time = {.compute = 49, .waiting = 1};
  EXPECT_EQ(verdict({summary}), "MFU 21%: 98% of the step is compute");
  summary.flops.recompute = summary.flops.forward;
  EXPECT_EQ(verdict({summary}), "MFU 21%: 25% of the FLOPs are recomputed");
}

TEST(Verdict, SaysWhatItCannotKnow) {
  SummaryRecord summary = samples::summary();
  summary.mfu.reset();
  summary.time = {.compute = 50};
  EXPECT_EQ(verdict({samples::run(), summary}), "MFU unknown: time spent waiting for other ranks is not seen");
  summary.mfu = 1.33;
  EXPECT_THAT(verdict({summary}), HasSubstr("MFU 133%: above the peak"));
  EXPECT_EQ(verdict({CheckRecord{"replicas", Status::fail}}), "No steps: check replicas failed");
}

TEST(Experts, ShowACollapsedRouterFirst) {
  SummaryRecord summary;
  summary.experts = {{"a.0", 50}, {"a.1", 50}, {"b.10", 90}, {"b.2", 0}, {"b.9", 10}};
  const auto layers = expert_layers(summary);
  EXPECT_EQ(layers.at(0).name, "b");
  EXPECT_THAT(layers.at(0).shares, testing::ElementsAre(0, 0.1, 0.9));
  EXPECT_DOUBLE_EQ(layers.at(0).imbalance, 2.7);
  EXPECT_EQ(layers.at(1).imbalance, 1);
}

TEST(Trace, KeepsTheSpikesAndTheMeanOfAnyNumberOfSteps) {
  EXPECT_TRUE(rc::check([] {
    const int steps = *rc::gen::resize(100, rc::gen::inRange(2, 20'000));
    const int spike = *rc::gen::inRange(1, steps + 1);
    Trace trace;
    for (int step = 1; step <= steps; ++step) trace.add(step, step == spike ? steps : 0, 1);
    RC_ASSERT(trace.points().size() <= Trace::kMostPoints);
    const Trace::Point top = std::ranges::max(trace.points(), {}, &Trace::Point::most);
    RC_ASSERT(top.most == steps);
    RC_ASSERT(top.first_step <= spike && spike <= top.last_step);
    RC_ASSERT(std::abs(trace.coarsened(1).points().at(0).mean - 1) < 1e-9);
  }));
}

TEST(Page, StaysUnder2MBForManyLongRuns) {
  std::string log;
  for (int run = 0; run < 60; ++run) log += job(1, 600) + lines({samples::event(), samples::summary()});
  EXPECT_LT(html_report(logs_of({log})).size(), 2'000'000);
}

}  // namespace
}  // namespace apex_hooks::report
