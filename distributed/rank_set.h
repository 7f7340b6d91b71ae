#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace apex_hooks {

/// Ranks, kept as ranges so that "all but one" of a large job stays small.
class RankSet {
 public:
  RankSet() = default;
  explicit RankSet(int rank) : ranges_{{rank, rank}} {}

  /// In halves, since adding many sets one at a time takes quadratic time.
  static RankSet union_of(std::span<const RankSet> sets);

  RankSet& operator|=(const RankSet& more);

  bool empty() const { return ranges_.empty(); }
  int size() const;
  int lowest() const { return ranges_.front().first; }
  bool contains(int rank) const;
  bool overlaps(const RankSet& other) const;

  /// "rank 3" or "ranks 0-6,9". A long list is cut short.
  std::string to_string() const;

  template <class Archive>
  void serialize(Archive& archive, unsigned /*version*/) {
    archive & ranges_;
  }

 private:
  std::vector<std::pair<int, int>> ranges_;  // inclusive, sorted, and never adjacent
};

}  // namespace apex_hooks
