// What a check has to say, and the error that a failed one throws.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace apex_hooks {

/// Findings that make training wrong fail; those that only make it slow warn.
enum class Status { pass, warn, fail };

std::string_view to_string(Status status);

/// One thing that a check found. Only `what` is required. `where` is filled in when ranks compare their findings.
struct Finding {
  Status status = Status::fail;
  std::string what = {};
  std::string expected = {};
  std::string got = {};
  std::string fix = {};
  std::string where = {};

  auto operator<=>(const Finding&) const = default;
};

using Findings = std::vector<Finding>;

/// The gravest status among them.
Status status_of(const Findings& findings);

/// Each finding as its `what`, then aligned "where:", "expected:", "got:" and "fix:" lines.
std::string to_string(const Findings& findings);

class CheckError : public std::runtime_error {
 public:
  explicit CheckError(const std::string& message, bool printed = false) : runtime_error(message), printed_(printed) {}
  explicit CheckError(const Finding& finding) : CheckError(to_string(Findings{finding})) {}

  /// True if the hooks have already shown this message, once for the whole job.
  bool printed() const { return printed_; }

 private:
  bool printed_;
};

}  // namespace apex_hooks
