#pragma once

#include <span>
#include <string>
#include <vector>

#include "distributed/startup/assembly.h"
#include "distributed/wire.h"

namespace apex_hooks {

/// Gives every rank the ranks' values folded by `merge(T& into, T&& more)`, in no set order.
template <class T, class Merge>
T combine(Assembly& assembly, const std::string& topic, const T& own, const Merge& merge) {
  return decode<T>(assembly.reduce(topic, encode(own), [&](std::vector<std::string> parts) {
    T merged = decode<T>(std::move(parts.front()));
    for (std::string& part : std::span(parts).subspan(1)) merge(merged, decode<T>(std::move(part)));
    return encode(merged);
  }));
}

}  // namespace apex_hooks
