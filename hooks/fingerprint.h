// XXH3 with 64 bits, at the widest vectors that this CPU has. Every CPU gives the same value.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace apex_hooks {

std::uint64_t fingerprint_bytes(std::span<const std::byte> bytes);

/// The fingerprint of bytes that arrive in pieces. It equals fingerprint_bytes() of all of them together.
class Fingerprinter {
 public:
  Fingerprinter();
  void add(std::span<const std::byte> bytes);
  std::uint64_t value() const;

 private:
  std::unique_ptr<void, void (*)(void*)> state_;
};

}  // namespace apex_hooks
