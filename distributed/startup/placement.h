// A layout's declarations, applied to what one rank holds.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include <apex_hooks/counts.h>
#include <apex_hooks/layout.h>

#include "common/holding.h"
#include "distributed/grid.h"

namespace apex_hooks {

/// What a layout and a model say of a parameter's name.
class Declarations {
 public:
  struct Said {
    Axes split = 0;
    const Layout::Split* flat = nullptr;
    int bits = 0;                            // of a packed value
    std::string tie = {};                    // the first of the names that are this one weight
    const RoutedExperts* experts = nullptr;  // the first rule that matches
  };

  Declarations(Layout layout, std::vector<RoutedExperts> experts);
  Declarations(const Declarations&) = delete;

  /// Adds what is declared of `name` to `said`, and the globs that matched to `used`.
  void look_up(const std::string& name, Said& said, std::set<std::string>* used = nullptr) const;

  std::vector<std::string> globs() const;

 private:
  Said& entry_for(const std::string& glob);

  Layout layout_;
  std::vector<RoutedExperts> experts_;
  // Plain names are kept apart, so that a declaration for each of 100,000 tensors is still quick.
  std::unordered_map<std::string, Said> by_name_;
  std::map<std::string, Said> by_glob_;
};

/// This rank's part of one parameter: a whole holding, or what a flat buffer's shard has of one member.
struct Piece {
  std::string name;
  std::int64_t elements = 0;
  Declarations::Said said;
};

struct Placed {
  Holding holding;
  Axes split = 0;  // the axes along which its bytes differ
  std::string tie = {};
  std::vector<Piece> pieces = {};
  std::int64_t flat_elements = 0;  // of the whole buffer, on the first of its shards
  bool flat = false;
};

struct Placement {
  std::vector<Placed> placed;       // in the order of the holdings
  std::set<std::string> unmatched;  // globs that match nothing here
};

Placement place(std::vector<Holding> holdings, const Declarations& declarations, const Grid& grid);

}  // namespace apex_hooks
