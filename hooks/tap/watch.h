// The tap during a shape probe.
#pragma once

#include <vector>

#include "hooks/meter.h"

namespace apex_hooks {

/// While it lives, the c10::Error of a failing matmul, convolution or attention gains a line of context, which what()
/// and what_without_backtrace() show:
///
///   in blocks.0.ffn.up: aten::mm of [16, 32] and [48, 64], the second from blocks.0.ffn.up.weight
///
/// Meters that have bound weights count nothing meanwhile, on any thread, so the probe leaves no trace in them.
class Watch {
 public:
  explicit Watch(const std::vector<NamedWeight>& weights);
  ~Watch();
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

 private:
  Meter meter_;
};

}  // namespace apex_hooks
