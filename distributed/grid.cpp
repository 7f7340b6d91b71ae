#include "distributed/grid.h"

#include <algorithm>
#include <bit>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "common/names.h"

namespace apex_hooks {
namespace {

bool has(Axes axes, std::size_t index) { return ((axes >> index) & 1U) != 0; }

Finding unknown_axis(const std::string& name) {
  return {.what = fmt::format("the layout names an unknown axis, '{}'", name),
          .expected = fmt::format("one of {}", names_of(kAllAxes))};
}

void validate_axes(const std::vector<Layout::Axis>& axes, int ranks, Findings& findings) {
  Axes seen = 0;
  double product = 1;
  for (const auto& [name, size] : axes) {
    const Axes axis = axis_named(name);
    if (axis == 0) findings.push_back(unknown_axis(name));
    if ((seen & axis) != 0) findings.push_back({.what = fmt::format("the layout names the axis '{}' twice", name)});
    if (size < 1) findings.push_back({.what = fmt::format("the layout gives the axis '{}' a size of {}", name, size)});
    seen |= axis;
    product *= size;
  }
  if (axes.empty() || product == ranks) return;
  findings.push_back({.what = "the layout does not fit the job",
                      .expected = fmt::format("sizes that multiply to {}", plural(ranks, "rank")),
                      .got = fmt::format("{} = {}", describe(axes), product),
                      .fix = "change an axis's size, or the number of ranks that the launcher starts"});
}

void validate_split(const Layout::Split& split, Findings& findings) {
  for (const std::string& axis : split.axes) {
    if (axis_named(axis) == 0) findings.push_back(unknown_axis(axis));
  }
  for (const auto& [name, elements] : split.members) {
    if (elements >= 0) continue;
    findings.push_back({.what = fmt::format("the flat buffer '{}' is given {} elements", split.glob, elements)});
  }
}

}  // namespace

Axes axis_named(std::string_view name) {
  const auto* found = std::ranges::find(kAxisNames, name);
  return found == kAxisNames.end() ? 0U : 1U << (found - kAxisNames.begin());
}

std::string names_of(Axes axes) {
  std::vector<std::string_view> names;
  for (std::size_t i = 0; i < kAxisNames.size(); ++i) {
    if (has(axes, i)) names.push_back(kAxisNames[i]);
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

std::string describe(const std::vector<Layout::Axis>& axes) {
  std::string text;
  for (const auto& [name, size] : axes) text += fmt::format("{}{} {}", text.empty() ? "" : " x ", name, size);
  return text;
}

Findings validate(const Layout& layout, int ranks) {
  Findings findings;
  validate_axes(layout.axes(), ranks, findings);
  for (const Layout::Split& split : layout.splits()) validate_split(split, findings);
  for (const auto& [glob, bits] : layout.packings()) {
    if (bits >= 1 && bits <= 64) continue;
    findings.push_back(
        {.what = fmt::format("'{}' is declared packed at {} bits a value", glob, bits), .expected = "1 to 64 bits"});
  }
  return findings;
}

Grid::Grid(const Layout& layout, int rank, int ranks) : axes_(layout.axes()) {
  if (axes_.empty()) axes_ = {{"data", ranks}};
  const std::vector<int>& given = layout.connection.coordinates;
  for (std::size_t i = axes_.size(); i-- > 0;) {
    const int index = std::countr_zero(axis_named(axes_[i].name));
    sizes_[index] = axes_[i].size;
    coordinates_[index] = given.empty() ? rank % axes_[i].size : given[i];
    rank /= axes_[i].size;
  }
}

int Grid::size(Axes axes) const {
  int product = 1;
  for (std::size_t i = 0; i < sizes_.size(); ++i) product *= has(axes, i) ? sizes_[i] : 1;
  return product;
}

int Grid::place(Axes axes) const {
  int place = 0;
  for (std::size_t i = 0; i < sizes_.size(); ++i) {
    if (has(axes, i)) place = (place * sizes_[i]) + coordinates_[i];
  }
  return place;
}

Axes Grid::spread() const {
  Axes axes = 0;
  for (std::size_t i = 0; i < sizes_.size(); ++i) axes |= sizes_[i] > 1 ? 1U << i : 0U;
  return axes;
}

}  // namespace apex_hooks
