// How fast this CPU can multiply at best.
#pragma once

#include <apex_hooks/counts.h>

namespace apex_hooks {

/// The dense FLOP/s of one physical core, in about 10 ms of the calling thread's time. fp32 and fp64 are measured;
/// bf16, fp16 and int8 are the multiples of fp32 that the CPU's instructions allow. A core whose other hardware thread
/// is busy throughout reads low, so of several readings on one host the highest is the right one.
Peaks measure_core_peaks();

}  // namespace apex_hooks
