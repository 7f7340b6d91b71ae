// The least that a job adds. Run it as `quickstart --apex-hooks`.
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>
#include <torch/utils.h>

#include <apex_hooks/apex_hooks.h>  // 1

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  torch::manual_seed(0);
  torch::nn::Sequential model(torch::nn::Linear(256, 1024), torch::nn::GELU(), torch::nn::Linear(1024, 256));
  torch::optim::AdamW optimizer(model->parameters());

  auto hooks = apex_hooks::attach(*model, apex_hooks::Options::parse(argc, argv));  // 2

  for (int step = 0; step < 20; ++step) {
    const auto batch = torch::randn({64, 256});
    const auto loss = torch::mse_loss(model->forward(batch), batch);
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    hooks.step({.samples = batch.size(0), .loss = loss});  // 3
  }
}
