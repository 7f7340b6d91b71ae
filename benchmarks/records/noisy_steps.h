// Step records like a real job's: every field is set, and the measured ones use all 17 digits.
#pragma once

#include <cmath>
#include <random>

#include "tests/records/samples.h"

namespace apex_hooks {

class NoisySteps {
 public:
  /// One step in 100,000 takes 20 times as long.
  StepRecord next() {
    StepRecord step = samples::step(++number_);
    step.seconds = 1e-3 * noise_(random_) * (number_ % 100'000 == 50'000 ? 20 : 1);
    step.ended = now_ += step.seconds;
    step.loss = (2 + 5 * std::exp(-1e-5 * static_cast<double>(number_))) * noise_(random_);
    step.tokens_per_second = static_cast<double>(*step.tokens) / step.seconds;
    step.flops_per_second = static_cast<double>(step.flops.model()) / step.seconds;
    step.mfu = step.hfu = *step.flops_per_second / 1.1e13;
    step.mfu_full_attention = *step.mfu * 1.03;
    step.time = {.compute = 0.7 * step.seconds, .waiting = 0.2 * step.seconds, .phases = {{"data", step.seconds / 10}}};
    step.mpi->seconds = *step.time.waiting;
    return step;
  }

 private:
  std::int64_t number_ = 0;
  double now_ = 1.8e9;
  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed): the same input every time
  std::normal_distribution<double> noise_{1, 0.02};
};

}  // namespace apex_hooks
