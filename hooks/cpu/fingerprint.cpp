#include "hooks/fingerprint.h"

#include "hooks/cpu/xxh3.h"

namespace apex_hooks {
namespace {

const Xxh3& widest_xxh3() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return kXxh3Avx512;
  if (__builtin_cpu_supports("avx2")) return kXxh3Avx2;
#endif
  return kXxh3OfThisFile;
}

XXH3_state_t* as_state(void* state) { return static_cast<XXH3_state_t*>(state); }

}  // namespace

std::uint64_t fingerprint_bytes(std::span<const std::byte> bytes) {
  return widest_xxh3().hash(bytes.data(), bytes.size());
}

Fingerprinter::Fingerprinter() : state_(new XXH3_state_t{}, [](void* state) { delete as_state(state); }) {
  XXH3_64bits_reset(as_state(state_.get()));
}

void Fingerprinter::add(std::span<const std::byte> bytes) {
  widest_xxh3().update(as_state(state_.get()), bytes.data(), bytes.size());
}

std::uint64_t Fingerprinter::value() const { return XXH3_64bits_digest(as_state(state_.get())); }

}  // namespace apex_hooks
