// Stands in front of torch::optim. It links neither LibTorch nor the watcher: the job's own libraries are all chosen
// before ours are loaded, and if ours cannot be, the job still runs.
#include <array>
#include <csignal>
#include <cstdio>
#include <string>

#include <dlfcn.h>
#include <unistd.h>

#include "launch/preload/calls.h"

namespace apex_hooks::preload {

using torch::optim::Optimizer;

// Returned as at::Tensor is: one pointer, through memory, since it has a destructor.
struct Tensor {
  ~Tensor() {}  // NOLINT(modernize-use-equals-default)
  void* impl;
};

namespace {

// Loading the hooks loads their MPI, whose UCX takes over SIGHUP and the fault signals.
void* load_keeping_signals(const std::string& path) {
  std::array<struct sigaction, SIGSYS + 1> before{};
  for (int signal = 1; signal <= SIGSYS; ++signal) sigaction(signal, nullptr, &before[signal]);
  void* library = dlopen(path.c_str(), RTLD_NOW);
  for (int signal = 1; signal <= SIGSYS; ++signal) sigaction(signal, &before[signal], nullptr);
  return library;
}

const Calls* load_watcher() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&load_watcher), &self);
  std::string path = self.dli_fname;
  path.replace(path.rfind('/') + 1, std::string::npos, "libapex_hooks_run_watcher.so");
  if (void* library = load_keeping_signals(path)) return static_cast<Calls*>(dlsym(library, "apex_hooks_calls"));
  dprintf(STDERR_FILENO, "apex-hooks: the job runs unwatched, as the hooks do not fit its libraries: %s\n", dlerror());
  return nullptr;
}

template <class Function>
Function* next(const char* symbol) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, symbol));
}

// A closure, like every argument with a destructor, is passed by address.
using Step = Tensor(Optimizer*, void* closure);

Tensor watched(Step* step, Optimizer* optimizer, void* closure) {
  const Tensor loss = step(optimizer, closure);
  if (watcher() != nullptr) watcher()->stepped(*optimizer);
  return loss;
}

// Loaded before main(), so that there is someone to say at exit that no step was seen.
[[maybe_unused]] const Calls* const kLoadedEarly = watcher();

}  // namespace

const Calls* watcher() {
  static const Calls* const calls = load_watcher();
  return calls;
}

// Every optimizer's constructor calls this.
#define ADD_PARAM_GROUP "_ZN5torch5optim9Optimizer15add_param_groupERKNS0_19OptimizerParamGroupE"
void add_param_group(Optimizer* optimizer, const void* group) asm(ADD_PARAM_GROUP);
void add_param_group(Optimizer* optimizer, const void* group) {
  static auto* const real = next<decltype(add_param_group)>(ADD_PARAM_GROUP);
  real(optimizer, group);
  if (watcher() != nullptr) watcher()->built(*optimizer);
}

#define STEP_OF(mangled_class) "_ZN5torch5optim" mangled_class "4stepESt8functionIFN2at6TensorEvEE"
#define WATCH(function, mangled_class)                                              \
  Tensor function(Optimizer* optimizer, void* closure) asm(STEP_OF(mangled_class)); \
  Tensor function(Optimizer* optimizer, void* closure) {                            \
    static Step* const real = next<Step>(STEP_OF(mangled_class));                   \
    return watched(real, optimizer, closure);                                       \
  }

WATCH(adagrad_step, "7Adagrad")
WATCH(adam_step, "4Adam")
WATCH(adamw_step, "5AdamW")
WATCH(lbfgs_step, "5LBFGS")
WATCH(rmsprop_step, "7RMSprop")
WATCH(sgd_step, "3SGD")

}  // namespace apex_hooks::preload
