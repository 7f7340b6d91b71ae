#include <cmath>
#include <limits>
#include <locale>

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>
#include <rapidcheck.h>

#include "tests/records/samples.h"

namespace apex_hooks {
namespace {

using nlohmann::json;
using testing::HasSubstr;
using testing::StartsWith;

TEST(JsonLine, StepHasEveryFieldAndNoStepsOrRanks) {
  EXPECT_EQ(to_json_line(samples::step(2)),
            R"({"type":"step","step":2,"loss":6.91,"seconds":0.5,"tokens":1024,"samples":16,"tokens_per_second":2048,)"
            R"("flops":{"forward":1477935104,"backward":2955870208,"model":4433805312,"recompute":0,"duplicate":0,)"
            R"("masked":154828800,"no_grad":0},"flops_per_second":8867610624,"mfu":0.25,"hfu":0.25,)"
            R"("mfu_full_attention":0.26,"time":{"compute":0.25,"waiting":0.2,"phases":{"data":0.05}},)"
            R"("mpi":{"calls":24,"bytes":27009216,"seconds":0.2},"slowest_rank":5,"busiest_rank":3,)"
            R"("metrics":{"lr":0.001},"ended":1800000001})");
}

TEST(JsonLine, StepSaysWhenItCoversSeveralStepsOrFewerRanks) {
  StepRecord step = samples::step(10);
  step.steps = 10;
  step.ranks = 7;
  EXPECT_THAT(to_json_line(step), StartsWith(R"({"type":"step","step":10,"steps":10,"ranks":7,)"));
}

TEST(JsonLine, RunKeepsTheOrderOfItsAxes) {
  EXPECT_THAT(to_json_line(samples::run()),
              StartsWith(R"({"type":"run","schema":1,"ranks":8,"hosts":2,"layout":{"tensor":2,"data":4},"device":)"));
}

TEST(JsonLine, ParameterCountsAreAtTheTop) {
  EXPECT_THAT(to_json_line(samples::parameters()),
              StartsWith(R"({"type":"parameters","total":844038,"trainable":844038,"active":696582,"idle":147456,)"));
}

TEST(JsonLine, ChecksAndEvents) {
  EXPECT_EQ(to_json_line(CheckRecord{"replicas", Status::warn, "a\nb"}),
            R"({"type":"check","name":"replicas","status":"warn","message":"a\nb"})");
  EXPECT_EQ(to_json_line(EventRecord{.kind = "slowdown", .step = 4}),
            R"({"type":"event","kind":"slowdown","step":4,"rank":null,"host":null,"message":""})");
}

TEST(JsonLine, WhatIsUnknownOrNotFiniteIsNull) {
  StepRecord step;
  step.loss = NAN;
  step.flops_per_second = INFINITY;
  step.metrics = {{"norm", -INFINITY}};
  step.flops.masked = NAN;
  const json line = json::parse(to_json_line(step));
  for (const char* field : {"/loss", "/flops_per_second", "/mfu", "/tokens", "/metrics/norm", "/flops/masked"}) {
    EXPECT_TRUE(line.at(json::json_pointer(field)).is_null()) << field;
  }
}

TEST(JsonLine, FlopsAreIntegersWhileTheyFit) {
  SummaryRecord summary;
  summary.flops = {.forward = std::numeric_limits<std::uint64_t>::max(), .backward = 1};
  EXPECT_THAT(to_json_line(summary),
              HasSubstr(R"({"forward":18446744073709551615,"backward":1,"model":1.8446744073709552e+19,)"));
}

TEST(JsonLine, BytesThatAreNotUtf8AreReplaced) {
  const json line = json::parse(to_json_line(CheckRecord{.name = "caf\xE9!", .message = "caf\xC3\xA9"}));
  EXPECT_EQ(line.at("name"), "caf\uFFFD!");
  EXPECT_EQ(line.at("message"), "caf\u00E9");
}

TEST(JsonLine, IgnoresTheLocale) {
  struct DecimalComma : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    std::string do_grouping() const override { return "\3"; }
  };
  const std::string classic = to_json_line(samples::summary());
  const std::locale before = std::locale::global(std::locale(std::locale(), new DecimalComma));
  EXPECT_EQ(to_json_line(samples::summary()), classic);
  std::locale::global(before);
}

TEST(JsonLine, AnyNameAndNumberMakeOneLineOfJson) {
  EXPECT_TRUE(rc::check([](const std::string& name, double value) {
    StepRecord step;
    step.metrics[name] = value;
    const std::string line = to_json_line(step);
    RC_ASSERT(line.find('\n') == std::string::npos);
    RC_ASSERT(json::parse(line).at("metrics").front().get<double>() == value);
  }));
}

}  // namespace
}  // namespace apex_hooks
