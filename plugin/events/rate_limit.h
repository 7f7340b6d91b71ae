#pragma once

#include <map>
#include <string>

namespace apex_hooks {

/// Lets each kind of thing be said once, and again only after a while.
class RateLimit {
 public:
  static constexpr double kQuietSeconds = 600;

  bool allows(const std::string& key, double time) {
    const auto [last, is_new] = last_said_.try_emplace(key, time);
    if (!is_new && time - last->second < kQuietSeconds) return false;
    last->second = time;
    return true;
  }

 private:
  std::map<std::string, double> last_said_;
};

}  // namespace apex_hooks
