// Putting the tap into LibTorch's dispatcher. It is never taken out: other threads may be running operators.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include <c10/util/ArrayRef.h>

namespace c10 {
struct IValue;
}

namespace apex_hooks::tap {

/// Taps the operators that are not tapped yet. Unless one has been defined since the last call, it only reads a flag.
void install();

/// Also watches `copy_`, which jobs call so often that this costs as much as counting does.
void watch_conversions();

/// Throws std::invalid_argument if there is no such operator, or it cannot take a formula.
void set_formula(const std::string& op, std::function<std::int64_t(c10::ArrayRef<c10::IValue>)> formula);

}  // namespace apex_hooks::tap
