// What the parts of `apex-hooks run` tell each other. It includes nothing, as some of them may load nothing.
#pragma once

namespace torch::optim {
class Optimizer;
}

namespace apex_hooks::preload {

/// Set to 1 for the one process of a launch that says when it is no LibTorch program.
inline constexpr const char* kSpeaksVariable = "APEX_HOOKS_RUN_SPEAKS";

/// The watcher's entry points. None throws.
struct Calls {
  void (*built)(const torch::optim::Optimizer&);
  void (*stepped)(const torch::optim::Optimizer&);
  void (*mpi_started)();
};

/// Null if the watcher could not be loaded.
const Calls* watcher();

}  // namespace apex_hooks::preload
