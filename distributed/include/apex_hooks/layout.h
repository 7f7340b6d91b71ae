// How a job spreads its model and its tokens over ranks.
//
//   apex_hooks::Layout layout({{"data", 2}, {"pipeline", 2}, {"tensor", 2}});
//   layout.split("blocks.*.ffn.*.weight", "tensor");
//   layout.tie("head.weight", "embedding.weight");
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace apex_hooks {

class Group;

/// Ranks along `data`, `context` and `expert` see different tokens; ranks along `tensor` and `pipeline` see the same.
/// `shard` is a second `data` axis, for weights that are split within groups of ranks and replicated across them.
/// A parameter is replicated along an axis unless it is declared split. Pipeline stages hold different parameters,
/// apart from declared ties. Start-up verifies all that is declared.
class Layout {
 public:
  struct Axis {
    Axis(std::string name, std::integral auto size) : name(std::move(name)), size(static_cast<int>(size)) {}

    std::string name;
    int size;
  };
  /// A tensor's name and its whole number of elements.
  using Member = std::pair<std::string, std::int64_t>;

  /// Every rank is a data-parallel replica.
  Layout() = default;

  /// Outermost axis first: ranks 0 and 1 differ along the last. The sizes multiply to the number of ranks.
  explicit Layout(std::vector<Axis> axes);
  explicit Layout(std::initializer_list<Axis> axes) : Layout(std::vector<Axis>(axes)) {}

  /// Ranks along `axis` hold different parts of the parameters that match `glob`. Parts may be uneven or empty.
  /// Declarations add up, so a parameter can be split along several axes.
  Layout& split(std::string glob, const std::string& axis);
  Layout& split(std::string glob, std::initializer_list<std::string> axes);

  /// The two names are one weight, of which several pipeline stages hold a copy.
  Layout& tie(std::string name, std::string other);

  /// The parameters that match `glob` are equal shards, along `axis`, of a buffer of `elements` and then padding.
  Layout& flat(std::string glob, const std::string& axis, std::int64_t elements);

  /// The same, for a buffer that holds `members` end to end. They are counted under their own names.
  Layout& flat(std::string glob, const std::string& axis, std::vector<Member> members);

  /// The parameters that match `glob` store values of `bits` each, packed into a wider type.
  Layout& packed(std::string glob, int bits);

  // What was declared.
  struct Split {
    std::string glob;
    std::vector<std::string> axes;
    bool flat = false;
    std::vector<Member> members = {};  ///< of a flat buffer; one without a name stands for the buffer itself
  };
  struct Packing {
    std::string glob;
    int bits = 0;
  };
  const std::vector<Axis>& axes() const { return axes_; }
  const std::vector<Split>& splits() const { return splits_; }
  const std::vector<std::pair<std::string, std::string>>& ties() const { return ties_; }
  const std::vector<Packing>& packings() const { return packings_; }

  /// How this rank reaches the others. <apex_hooks/mpi.h> and <apex_hooks/nccl.h> fill it in.
  struct Connection {
    /// Empty: all the ranks of the launcher.
    std::function<std::unique_ptr<Group>(double timeout_seconds)> open = {};
    /// This rank's place along each axis. Empty: it follows from the rank.
    std::vector<int> coordinates = {};
  };
  Connection connection;

 private:
  std::vector<Axis> axes_;
  std::vector<Split> splits_;
  std::vector<std::pair<std::string, std::string>> ties_;
  std::vector<Packing> packings_;
};

}  // namespace apex_hooks
