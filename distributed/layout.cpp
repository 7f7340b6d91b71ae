#include <apex_hooks/layout.h>

namespace apex_hooks {

// Nothing is validated here: attach() does that, so that a mistake is reported once and an inert job never fails.

Layout::Layout(std::vector<Axis> axes) : axes_(std::move(axes)) {}

Layout& Layout::split(std::string glob, const std::string& axis) { return split(std::move(glob), {axis}); }

Layout& Layout::split(std::string glob, std::initializer_list<std::string> axes) {
  splits_.push_back({.glob = std::move(glob), .axes = axes});
  return *this;
}

Layout& Layout::tie(std::string name, std::string other) {
  ties_.emplace_back(std::move(name), std::move(other));
  return *this;
}

Layout& Layout::flat(std::string glob, const std::string& axis, std::int64_t elements) {
  return flat(std::move(glob), axis, std::vector<Member>{{"", elements}});
}

Layout& Layout::flat(std::string glob, const std::string& axis, std::vector<Member> members) {
  splits_.push_back({.glob = std::move(glob), .axes = {axis}, .flat = true, .members = std::move(members)});
  return *this;
}

Layout& Layout::packed(std::string glob, int bits) {
  packings_.push_back({std::move(glob), bits});
  return *this;
}

}  // namespace apex_hooks
