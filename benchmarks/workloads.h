// Small training steps of several kinds, for measuring what watching them costs.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include <torch/nn/module.h>

namespace apex_hooks::benchmarks {

struct Workload {
  std::shared_ptr<torch::nn::Module> model;
  std::function<at::Tensor()> step;  // forward, backward and the optimizer; returns the loss
};

/// One of: decoder, transformer, mlp, conv, lstm, experts, threads, large.
Workload make_workload(const std::string& name, at::Device device);

}  // namespace apex_hooks::benchmarks
