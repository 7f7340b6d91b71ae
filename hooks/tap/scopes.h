// The AttentionMask and WorkScope objects that live on one thread.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace apex_hooks::tap {

/// The newest one holds. They may end in any order.
template <class Value>
class Scopes {
 public:
  struct Scope {
    const void* owner = nullptr;
    Value value = {};
    std::uint64_t since = 0;  // the first autograd sequence number that was taken inside it
  };

  const Scope& current() const { return current_; }

  void open(const Scope& scope) { current_ = open_.emplace_back(scope); }

  void close(const void* owner) {
    std::erase_if(open_, [&](const Scope& scope) { return scope.owner == owner; });
    current_ = open_.empty() ? Scope{} : open_.back();
  }

 private:
  Scope current_;
  std::vector<Scope> open_;
};

}  // namespace apex_hooks::tap
