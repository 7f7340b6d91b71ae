// A layout's axes, and where one rank stands on them.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <apex_hooks/finding.h>
#include <apex_hooks/layout.h>

namespace apex_hooks {

/// A set of axes, as bits.
using Axes = unsigned;
inline constexpr Axes kData = 1U, kShard = 2U, kContext = 4U, kExpert = 8U, kTensor = 16U, kPipeline = 32U;
inline constexpr Axes kTokenAxes = kData | kShard | kContext | kExpert;
inline constexpr Axes kStageAxes = kTokenAxes | kTensor;
inline constexpr Axes kAllAxes = kStageAxes | kPipeline;
inline constexpr std::array<std::string_view, 6> kAxisNames = {"data",   "shard",  "context",
                                                               "expert", "tensor", "pipeline"};

/// None for a name that is not an axis.
Axes axis_named(std::string_view name);

/// "data, tensor".
std::string names_of(Axes axes);

/// "data 2 x tensor 4".
std::string describe(const std::vector<Layout::Axis>& axes);

/// What is wrong with `layout` as written, for a job of `ranks`.
Findings validate(const Layout& layout, int ranks);

class Grid {
 public:
  /// `layout` is valid.
  Grid(const Layout& layout, int rank, int ranks);

  /// Outermost first.
  const std::vector<Layout::Axis>& axes() const { return axes_; }

  /// How many ranks differ from this one along `axes` alone, itself included.
  int size(Axes axes) const;

  /// This rank's place among those, from 0.
  int place(Axes axes) const;

  /// Those that have more than one rank.
  Axes spread() const;

 private:
  std::vector<Layout::Axis> axes_;
  std::array<int, kAxisNames.size()> sizes_{1, 1, 1, 1, 1, 1};
  std::array<int, kAxisNames.size()> coordinates_{};
};

}  // namespace apex_hooks
