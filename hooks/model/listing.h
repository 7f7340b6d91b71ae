// Naming the tensors at fault in a message that stays short however many there are.
#pragma once

#include <cstdint>
#include <string>

#include "common/names.h"

namespace apex_hooks {

class Listing {
 public:
  void add(const std::string& item) {
    if (++count_ <= kShown) text_ += (count_ == 1 ? "" : ", ") + item;
  }

  std::int64_t count() const { return count_; }

  /// "a, b, c, d, e and 1,995 more".
  std::string text() const {
    return count_ <= kShown ? text_ : text_ + " and " + with_commas(count_ - kShown) + " more";
  }

 private:
  static constexpr std::int64_t kShown = 5;
  std::string text_;
  std::int64_t count_ = 0;
};

}  // namespace apex_hooks
