#include "distributed/startup/placement.h"

#include <algorithm>

#include "common/names.h"

namespace apex_hooks {
namespace {

void add(Declarations::Said& said, const Declarations::Said& more) {
  said.split |= more.split;
  if (more.flat != nullptr) said.flat = more.flat;
  if (more.bits != 0) said.bits = more.bits;
  if (!more.tie.empty()) said.tie = more.tie;
  if (more.experts != nullptr && (said.experts == nullptr || more.experts < said.experts)) said.experts = more.experts;
}

// Ties chain: with a = b and b = c, all three names are one weight.
std::map<std::string, std::string> tie_of_each_name(const Layout& layout) {
  std::map<std::string, std::string> ties;
  for (const auto& [name, other] : layout.ties()) {
    const auto [kept, dropped] = std::minmax({ties.try_emplace(name, name).first->second,  //
                                              ties.try_emplace(other, other).first->second});
    for (auto& [member, tie] : ties) {
      if (tie == dropped) tie = kept;
    }
  }
  return ties;
}

void unflatten(Placed& placed, const Piece& buffer, const Declarations& declarations, const Grid& grid,
               std::set<std::string>& used) {
  const std::int64_t shard = grid.place(axis_named(buffer.said.flat->axes.front()));
  const std::int64_t shard_start = shard * buffer.elements;
  std::int64_t start = 0;
  for (const auto& [name, elements] : buffer.said.flat->members) {
    Piece& piece = placed.pieces.emplace_back(buffer);
    if (!name.empty()) declarations.look_up(piece.name = name, piece.said, &used);
    const std::int64_t end = std::min(start + elements, shard_start + buffer.elements);
    piece.elements = std::max<std::int64_t>(0, end - std::max(start, shard_start));
    placed.split |= piece.said.split;
    start += elements;
  }
  placed.flat = true;
  placed.flat_elements = shard == 0 ? start : 0;
}

}  // namespace

Declarations::Declarations(Layout layout, std::vector<RoutedExperts> experts)
    : layout_(std::move(layout)), experts_(std::move(experts)) {
  for (const Layout::Split& split : layout_.splits()) {
    Said said{.flat = split.flat ? &split : nullptr};
    for (const std::string& axis : split.axes) said.split |= axis_named(axis) & kStageAxes;
    add(entry_for(split.glob), said);
  }
  for (const auto& [glob, bits] : layout_.packings()) add(entry_for(glob), {.bits = bits});
  for (const auto& [name, tie] : tie_of_each_name(layout_)) add(by_name_[name], {.tie = tie});
  for (const RoutedExperts& rule : experts_) add(entry_for(rule.glob), {.experts = &rule});
}

Declarations::Said& Declarations::entry_for(const std::string& glob) {
  return glob.find_first_of("*?[\\") == std::string::npos ? by_name_[glob] : by_glob_[glob];
}

void Declarations::look_up(const std::string& name, Said& said, std::set<std::string>* used) const {
  const auto apply = [&](const auto& entry) {
    add(said, entry.second);
    if (used != nullptr) used->insert(entry.first);
  };
  if (const auto entry = by_name_.find(name); entry != by_name_.end()) apply(*entry);
  for (const auto& entry : by_glob_) {
    if (glob_matches(entry.first, name)) apply(entry);
  }
}

std::vector<std::string> Declarations::globs() const {
  std::vector<std::string> globs;
  globs.reserve(by_name_.size() + by_glob_.size());
  for (const auto& [name, said] : by_name_) globs.push_back(name);
  for (const auto& [glob, said] : by_glob_) globs.push_back(glob);
  return globs;
}

Placement place(std::vector<Holding> holdings, const Declarations& declarations, const Grid& grid) {
  Placement placement;
  placement.placed.reserve(holdings.size());
  std::set<std::string> used;
  for (Holding& holding : holdings) {
    Piece whole{.name = holding.name, .elements = holding.elements};
    declarations.look_up(holding.name, whole.said, &used);
    for (const std::string& alias : holding.aliases) declarations.look_up(alias, whole.said, &used);
    if (whole.said.bits != 0) whole.elements = holding.bytes * 8 / whole.said.bits;

    Placed& placed = placement.placed.emplace_back(Placed{std::move(holding), whole.said.split, whole.said.tie});
    if (whole.said.flat != nullptr) {
      unflatten(placed, whole, declarations, grid, used);
    } else {
      placed.pieces.push_back(std::move(whole));
    }
    placed.split &= grid.spread();
  }
  for (std::string& glob : declarations.globs()) {
    if (!used.contains(glob)) placement.unmatched.insert(std::move(glob));
  }
  return placement;
}

}  // namespace apex_hooks
