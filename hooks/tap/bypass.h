// For code that runs a compiler, and knows what the tap cannot see of its work.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace apex_hooks::tap {

struct Call;

/// How many heavy operators the tap has seen on this thread. None while it is not counting there.
std::optional<std::uint64_t> operators_seen();

/// Lists a call of `kernel` among the uncounted.
void mark_uncounted(const std::string& kernel);

/// While it lives, nothing on this thread is counted.
class Uncounting {
 public:
  Uncounting();
  ~Uncounting();
  Uncounting(const Uncounting&) = delete;
  Uncounting& operator=(const Uncounting&) = delete;

 private:
  bool before_;
};

/// A compiled backward mixes forward work with gradients. While this lives, one operator of this thread's backward is
/// `recompute` for each pair of operands. Operators with equal sizes cost the same, so it does not matter which.
class Recomputing {
 public:
  using Sizes = std::vector<std::int64_t>;  // negative where any size will do

  explicit Recomputing(std::vector<std::pair<Sizes, Sizes>> operands);
  ~Recomputing();
  Recomputing(const Recomputing&) = delete;
  Recomputing& operator=(const Recomputing&) = delete;

  bool claims(const Call& call);

 private:
  std::vector<std::pair<Sizes, Sizes>> operands_;
  Recomputing* before_;
};

}  // namespace apex_hooks::tap
