// xxHash picks its vector width when it is compiled, so each file that includes this is compiled for one width.
// Nothing here may call an inline function of the standard library: the linker could keep its widest copy for all.
#pragma once

#include <cstddef>
#include <cstdint>

#include <xxhash.h>

namespace apex_hooks {

struct Xxh3 {
  std::uint64_t (*hash)(const void* data, std::size_t size);
  XXH_errorcode (*update)(XXH3_state_t* state, const void* data, std::size_t size);
};

constexpr Xxh3 kXxh3OfThisFile = {XXH3_64bits, XXH3_64bits_update};

extern const Xxh3 kXxh3Avx2;
extern const Xxh3 kXxh3Avx512;

}  // namespace apex_hooks
