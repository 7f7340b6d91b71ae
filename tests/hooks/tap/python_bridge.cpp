// Lets test_python_torch.py reach the tap through ctypes.
#include <apex_hooks/flops.h>

extern "C" {

// Returns how many operators went uncounted.
std::size_t count_flops(void (*work)(), apex_hooks::Flops* flops) {
  const apex_hooks::FlopCount count = apex_hooks::count_flops(work);
  *flops = count;
  return count.uncounted.size();
}

void with_causal_mask(void (*work)()) {
  const apex_hooks::AttentionMask mask({.causal = true});
  work();
}
}
