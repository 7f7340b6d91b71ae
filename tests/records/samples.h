// Records with every field filled in, as a job on 8 ranks would write them.
#pragma once

#include <cstdint>
#include <string>

#include <apex_hooks/records.h>

namespace apex_hooks::samples {

inline RunRecord run() {
  RunRecord run{.started = 1.8e9,
                .ranks = 8,
                .hosts = 2,
                .layout = {{{"tensor", 2}, {"data", 4}}},
                .device = "NVIDIA H100 80GB HBM3",
                .peak = {.source = "table", .unit = "gpu", .devices = 8},
                .versions = {{"apex_hooks", "0.1.0"}, {"libtorch", "2.14.1"}}};
  run.peak.flops_per_second[Arithmetic::fp32] = 67e12;
  run.peak.flops_per_second[Arithmetic::bf16] = 989e12;
  return run;
}

inline ParametersRecord parameters() {
  return {.counts = {.total = 844'038, .trainable = 844'038, .active = 696'582, .idle = 147'456},
          .modules = {{"embedding", 128'000}, {"blocks", 715'910}, {"norm", 128}},
          .least = {.elements = 422'000, .bytes = 1'688'000},
          .most = {.elements = 524'288, .bytes = 2'097'152},
          .rotation_steps = 52};
}

inline StepRecord step(std::int64_t number) {
  StepRecord step;
  step.step = number;
  step.seconds = 0.5;
  step.ended = 1.8e9 + 0.5 * static_cast<double>(number);
  step.tokens = 1024;
  step.samples = 16;
  step.tokens_per_second = 2048;
  step.loss = 6.91;
  step.flops = {.forward = 1'477'935'104, .backward = 2'955'870'208, .masked = 154'828'800};
  step.flops_per_second = 8'867'610'624;
  step.mfu = step.hfu = 0.25;
  step.mfu_full_attention = 0.26;
  step.time = {.compute = 0.25, .waiting = 0.2, .phases = {{"data", 0.05}}};
  step.mpi = {.calls = 24, .bytes = 27'009'216, .seconds = 0.2};
  step.slowest_rank = 5;
  step.busiest_rank = 3;
  step.metrics = {{"lr", 0.001}};
  return step;
}

inline EventRecord event() {
  return {.kind = "straggler", .step = 40, .rank = 3, .host = "n2", .message = "computes twice as long as its peers"};
}

inline SummaryRecord summary() {
  SummaryRecord summary;
  summary.steps = 100;
  summary.seconds = 50;
  summary.tokens = 102'400;
  summary.tokens_per_second = 2048;
  summary.flops = {.forward = 2e11L, .backward = 4e11L};
  summary.flops_per_second = 1.2e10;
  summary.mfu = 0.21;
  summary.hfu = 0.28;
  summary.mfu_full_attention = 0.22;
  summary.time = {.compute = 25, .waiting = 23, .phases = {{"data", 2}}};
  summary.mpi = {.calls = 2400, .bytes = 3LL << 30, .seconds = 23};
  summary.wall_seconds = 62.5;
  summary.goodput = 0.8;
  summary.wall_tokens_per_second = 1638.4;
  summary.pauses = {{"startup", {.seconds = 2.5}}, {"eval", {.seconds = 10, .flops = 1e9L}}};
  summary.host_memory = {.bytes = 300 << 20, .rank = 1};
  summary.device_memory = {.bytes = 40LL << 30, .rank = 6};
  summary.modules = {{"head", 128'000, 4e10L, 8e10L},
                     {"blocks.0.ffn", 300'000, 7e10L, 14e10L},
                     {"blocks.1.ffn", 300'000, 7e10L, 14e10L},
                     {"norm", 128, 0, 0},
                     {"", 0, 2e10L, 4e10L}};
  summary.experts = {{"blocks.1.experts.0", 76'800}, {"blocks.1.experts.1", 25'600}};
  for (int rank = 0; rank < 8; ++rank) {
    summary.by_rank.push_back({rank, rank < 3 ? "n1" : "n2", 100, 50, rank == 3 ? 2 : 26, 7.5e10L});
  }
  summary.uncounted = {{"aten::_fft_r2c", 200}};
  summary.notes = {"attention with a mask tensor counts in full"};
  return summary;
}

}  // namespace apex_hooks::samples
