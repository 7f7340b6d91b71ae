#include "hooks/shapes/thread_state.h"

#include <mutex>
#include <utility>
#include <vector>

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/ThreadLocalState.h>
#include <ATen/autocast_mode.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/ScopeExit.h>

namespace apex_hooks {
namespace {

/// Reaching a device's generator creates no context on it.
std::vector<at::Generator> default_generators() {
  std::vector<at::Generator> generators = {at::globalContext().defaultGenerator(at::kCPU)};
  // Where a CUDA build has no GPU, Python's fake tensors leave a guard that claims one.
  if (const auto accelerator = at::getAccelerator(); accelerator && (accelerator != at::kCUDA || at::hasCUDA())) {
    for (c10::DeviceIndex index = 0; index < c10::impl::VirtualGuardImpl(*accelerator).deviceCount(); ++index) {
      generators.push_back(at::globalContext().defaultGenerator({*accelerator, index}));
    }
  }
  return generators;
}

}  // namespace

void run_isolated(const std::function<void()>& work) {
  std::vector<std::pair<at::Generator, at::Tensor>> states;
  for (at::Generator& generator : default_generators()) {
    const std::scoped_lock lock(generator.mutex());
    states.emplace_back(generator, generator.get_state());
  }
  const auto restore = c10::make_scope_exit([&, was_caching = at::autocast::is_autocast_cache_enabled()] {
    at::autocast::set_autocast_cache_enabled(was_caching);
    for (auto& [generator, state] : states) {
      const std::scoped_lock lock(generator.mutex());
      generator.set_state(state);
    }
  });
  const at::ThreadLocalStateGuard modes{at::ThreadLocalState()};
  at::autocast::set_autocast_cache_enabled(false);
  work();
}

}  // namespace apex_hooks
