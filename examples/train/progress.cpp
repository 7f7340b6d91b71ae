#include "progress.h"

#include <cerrno>
#include <cstdio>
#include <cstring>

#include <ATen/ATen.h>
#include <fmt/format.h>

namespace train {

// Losses are printed with 9 digits, which tell any two floats apart.

Progress::Progress(const Settings& settings, const Mesh& mesh) : settings_(settings), mesh_(mesh) {
  if (mesh.world.rank() != 0 || settings.losses.empty()) return;
  file_.open(settings.losses);
  TORCH_CHECK(file_.is_open(), "cannot write --losses ", settings.losses, ": ", std::strerror(errno));
}

void Progress::add(std::int64_t step, const at::Tensor& loss_sum) {
  pending_.push_back(loss_sum);
  if (step != 1 && step % 10 != 0 && step != settings_.steps) return;

  // Every tensor-parallel rank of a last stage has the loss of the same tokens.
  at::Tensor losses = at::stack(pending_) / (settings_.batch * settings_.seq_len * mesh_.tensor.size());
  pending_.clear();
  mesh_.world.sum(losses);
  if (mesh_.world.rank() != 0) return;

  losses = losses.cpu();
  for (std::int64_t i = 0; i < losses.numel(); ++i) {
    last_ = losses[i].item<float>();
    if (file_.is_open()) file_ << fmt::format("{} {:#.9g}\n", step - losses.numel() + 1 + i, last_) << std::flush;
  }
  if (step == 1) first_ = last_;
  if (!settings_.hooks.enabled || settings_.hooks.quiet) {  // or else the hooks show each step
    fmt::print("step {:>6}  loss {:#.9g}\n", step, last_);
    std::fflush(stdout);
  }
}

void Progress::finish() {
  if (mesh_.world.rank() != 0) return;
  fmt::print("train: loss {:#.9g} at step 1, {:#.9g} at step {}\n", first_, last_, settings_.steps);
  TORCH_CHECK(file_.good(), "could not write every loss to ", settings_.losses);
}

}  // namespace train
