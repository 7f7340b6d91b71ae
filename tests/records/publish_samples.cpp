// publish_samples FIRST_STEP LAST_STEP: a job with awkward names that writes run.jsonl, tb/ and run.prom.
#include <cmath>

#include "plugin/records/publisher.h"
#include "tests/records/samples.h"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  using namespace apex_hooks;
  if (argc != 3) return 2;
  Publisher publisher({.log_path = "run.jsonl", .tensorboard = "tb", .prometheus = "run.prom"});
  RunRecord run = samples::run();
  run.first_step = std::stoi(argv[1]);
  publisher.publish(run);
  publisher.publish(samples::parameters());
  for (std::int64_t number = run.first_step; number <= std::stoi(argv[2]); ++number) {
    StepRecord step = samples::step(number);
    step.loss = run.first_step;
    step.hfu.reset();
    step.metrics.insert({{"a\"b\\c\nd} 1", NAN}, {"caf\xE8", -INFINITY}, {"caf\xE9", -INFINITY}});
    publisher.publish(step);
  }
  publisher.publish(samples::event());
  publisher.publish(samples::summary());
  publisher.flush(std::chrono::seconds(60));
}
