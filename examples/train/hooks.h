// All that train tells apex-hooks at start-up.
#pragma once

#include <apex_hooks/apex_hooks.h>

#include "model/apex1.h"
#include "optimizer.h"
#include "settings.h"
#include "text.h"

namespace train {

/// Collective. Declares the experts, the optimizer, the layout and the settings that all ranks must share.
apex_hooks::Hooks attach_hooks(const Apex1& model, const Optimizer& optimizer, const Settings& settings,
                               const Text& text);

/// Collective. Checks each output of the live model, every layer's cache included, on one short sequence.
void verify_outputs(apex_hooks::Hooks& hooks, const Apex1& model, const Settings& settings);

}  // namespace train
