#include "distributed/rank_set.h"

#include <algorithm>
#include <iterator>

#include <fmt/format.h>

namespace apex_hooks {

RankSet RankSet::union_of(std::span<const RankSet> sets) {
  if (sets.size() <= 1) return sets.empty() ? RankSet() : sets.front();
  RankSet all = union_of(sets.first(sets.size() / 2));
  all |= union_of(sets.subspan(sets.size() / 2));
  return all;
}

RankSet& RankSet::operator|=(const RankSet& more) {
  std::vector<std::pair<int, int>> all;
  std::ranges::merge(ranges_, more.ranges_, std::back_inserter(all));
  ranges_.clear();
  for (const auto& [first, last] : all) {
    if (ranges_.empty() || first > ranges_.back().second + 1) ranges_.emplace_back(first, last);
    ranges_.back().second = std::max(ranges_.back().second, last);
  }
  return *this;
}

int RankSet::size() const {
  int count = 0;
  for (const auto& [first, last] : ranges_) count += last - first + 1;
  return count;
}

bool RankSet::contains(int rank) const { return overlaps(RankSet(rank)); }

bool RankSet::overlaps(const RankSet& other) const {
  return std::ranges::any_of(other.ranges_, [&](const auto& range) {
    const auto next = std::ranges::lower_bound(ranges_, range.first, {}, &std::pair<int, int>::second);
    return next != ranges_.end() && next->first <= range.second;
  });
}

std::string RankSet::to_string() const {
  constexpr std::size_t kRangesShown = 12;
  std::string text = size() == 1 ? "rank " : "ranks ";
  for (std::size_t i = 0; i < ranges_.size(); ++i) {
    if (i == kRangesShown) return text + fmt::format(",... ({} in all)", size());
    const auto [first, last] = ranges_[i];
    text += fmt::format("{}{}", i == 0 ? "" : ",", first);
    if (last > first) text += fmt::format("-{}", last);
  }
  return text;
}

}  // namespace apex_hooks
