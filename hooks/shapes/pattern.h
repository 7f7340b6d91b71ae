// Shape patterns such as "batch ... heads/tensor 2*width _", and matching sizes against them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace apex_hooks {

using Dims = std::map<std::string, std::int64_t>;
using Sizes = std::span<const std::int64_t>;

/// "[4, 1]".
std::string shape_text(Sizes sizes);

/// A pattern that cannot be read, or cannot be worked out from the names that are known.
struct PatternError : std::invalid_argument {
  using invalid_argument::invalid_argument;
};

class Pattern {
 public:
  static constexpr std::size_t kMaxLength = 1024;

  struct Factor {
    std::string name;  // empty for a number
    std::int64_t number = 0;
    bool divides = false;
  };

  /// What one dimension must be: the product of its factors, or anything if it has none.
  struct Term {
    std::string text;
    std::vector<Factor> factors;
  };

  explicit Pattern(std::string_view text);

  /// From this thread's cache. The reference holds until the thread's next call.
  static const Pattern& cached(std::string_view text);

  /// Binds new names into `dims` if the number of dimensions is right. Allocates only to do that.
  bool matches(Sizes sizes, Dims& dims) const;

  /// The shape that `dims` call for, with what they leave open as it was written: "[4, seq, ...]".
  std::string expected(const Dims& dims) const;

  /// The names that it uses, each once.
  std::vector<std::string> names() const;

 private:
  std::vector<Term> terms_;
  std::optional<std::size_t> ellipsis_;  // how many terms come before it
};

}  // namespace apex_hooks
