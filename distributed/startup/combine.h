#pragma once

#include <map>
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

inline bool holds_on_any_rank(Assembly& assembly, const std::string& topic, bool holds_here) {
  return combine(assembly, topic, holds_here, [](bool& into, bool more) { into = into || more; });
}

/// Folds the values under each key by `merge(T& into, const T& more)`, and gives every rank those of its own keys.
/// A key travels only along the branches that have it, so a leaf's bytes do not depend on the keys of the rest.
template <class T, class Merge>
std::map<std::string, T> combine_by_key(Assembly& assembly, const std::string& topic,
                                        const std::map<std::string, T>& own, const Merge& merge) {
  using Map = std::map<std::string, T>;
  std::vector<Map> branches;
  const auto gather = [&](std::vector<std::string> parts) {
    Map merged = own;
    for (std::string& part : std::span(parts).subspan(1)) {
      for (const auto& [key, value] : branches.emplace_back(decode<Map>(std::move(part)))) {
        if (const auto [entry, is_new] = merged.try_emplace(key, value); !is_new) merge(entry->second, value);
      }
    }
    return encode(merged);
  };

  Map settled;
  const auto settle = [&](Map wanted) {
    for (auto& [key, value] : wanted) value = settled.at(key);
    return wanted;
  };
  assembly.reduce(topic, encode(own), gather, [&](const std::string& result) {
    settled = decode<Map>(result);
    std::vector<std::string> hands;
    hands.reserve(branches.size());
    for (Map& branch : branches) hands.push_back(encode(settle(std::move(branch))));
    return hands;
  });
  return settle(own);
}

/// Gives every rank the entries with the `count` lowest keys. Ranks that have the same key have the same value.
template <class Map>
Map first_of_all(Assembly& assembly, const std::string& topic, Map own, std::size_t count) {
  const auto cut = [&](Map& map) {
    while (map.size() > count) map.erase(std::prev(map.end()));
  };
  cut(own);
  return combine(assembly, topic, own, [&](Map& into, Map more) {
    into.merge(more);
    cut(into);
  });
}

}  // namespace apex_hooks
