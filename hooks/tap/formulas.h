// The operators that carry FLOPs, and how many.
#pragma once

#include <span>

#include "hooks/tap/call.h"

namespace apex_hooks::tap {

/// Operators that a release of LibTorch lacks are skipped.
std::span<const Formula> formulas();

/// Heavy operators that have no formula.
std::span<const char* const> uncounted_operators();

}  // namespace apex_hooks::tap
