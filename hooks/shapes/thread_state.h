// What a forward pass changes outside the model.
#pragma once

#include <functional>

namespace apex_hooks {

/// Runs `work`, then puts back the default random generators, and this thread's grad mode and autocast settings.
/// The autocast cache is neither read nor filled meanwhile.
void run_isolated(const std::function<void()>& work);

}  // namespace apex_hooks
