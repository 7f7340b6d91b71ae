// train: APEX-1 on bytes of text, on any number of ranks, with apex-hooks attached.
//
//   mpirun -np 8 train --apex-hooks --tp 2 --pp 2 --ep 2
#include <cstdio>
#include <exception>
#include <optional>

#include <ATen/ATen.h>
#include <c10/core/AutogradState.h>
#include <mpi.h>

#include <apex_hooks/apex_hooks.h>

#include "hooks.h"
#include "model/apex1.h"
#include "optimizer.h"
#include "parallel/launch.h"
#include "parallel/mesh.h"
#include "parallel/pipeline.h"
#include "progress.h"
#include "settings.h"
#include "text.h"

namespace train {
namespace {

/// This replica's part of a step's batch, on its device.
at::Tensor load_sequences(std::int64_t step, const Text& text, const Apex1& model, const Settings& settings) {
  const Mesh& mesh = model.mesh();
  const Range rows = mesh.replicas.part_of(settings.batch);
  const at::Tensor bytes = text.sequences(settings.seed, step, rows, settings.seq_len + model.look_ahead());
  const at::Tensor tokens = bytes % settings.model.vocab_size;
  return mesh.device.is_cpu() ? tokens : tokens.pin_memory().to(mesh.device, /*non_blocking=*/true);
}

void train(const Settings& settings) {
  if (world_rank() == 0 && (settings.model.dropout != 0 || settings.model.rope_scaling != 1)) {
    std::fputs("train: warning: the config's dropout and rope_scaling are not applied\n", stderr);
  }
  Text text;
  together([&] { text = Text(settings.data); });
  choose_threads();

  apex_hooks::Hooks hooks;
  const Mesh mesh(settings.degrees, choose_device(settings.cuda), hooks);
  std::optional<Progress> progress;
  together([&] { progress.emplace(settings, mesh); });

  const Apex1 model(settings.model, mesh, settings.seed);
  Optimizer optimizer(model.held(), mesh);

  hooks = attach_hooks(model, optimizer, settings, text);
  verify_outputs(hooks, model, settings);
  hooks.verify_batch(load_sequences(1, text, model, settings));

  for (std::int64_t step = 1; step <= settings.steps; ++step) {
    const at::Tensor sequences = [&] {
      const auto phase = hooks.phase("data");
      return load_sequences(step, text, model, settings);
    }();
    const at::Tensor loss_sum = forward_and_backward(model, sequences, settings);
    const double lr = learning_rate(settings.lr, step);
    optimizer.step(lr);
    progress->add(step, loss_sum);

    const std::int64_t samples = sequences.size(0);
    const std::int64_t tokens = samples * settings.seq_len;
    hooks.log("lr", lr);
    hooks.step({.tokens = tokens, .samples = samples, .loss = mesh.last_stage() ? loss_sum / tokens : at::Tensor()});
  }
  hooks.finish();
  together([&] { progress->finish(); });
}

/// Returns the exit status, which all ranks agree on.
int run(int argc, char** argv) try {
  Settings settings;
  together([&] { settings = read_settings(argc, argv, world_size()); });
  train(settings);
  return 0;
} catch (const Stopped& stopped) {
  return stopped.status;
} catch (const apex_hooks::CheckError& error) {
  if (!error.printed()) throw;
  return 1;
}

}  // namespace
}  // namespace train

int main(int argc, char** argv) {
  // Backward makes MPI calls, so it stays on this thread for a GPU too.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);

  int status = 1;
  try {
    status = train::run(argc, argv);
  } catch (const std::exception& error) {
    // Only this rank knows, and the others may be waiting for it.
    std::fprintf(stderr, "train: rank %d: %s\n", train::world_rank(), train::cause_of(error));
    MPI_Abort(MPI_COMM_WORLD, status);
  }
  MPI_Finalize();
  return status;
}
