#include <algorithm>

#include <fmt/format.h>

#include <apex_hooks/finding.h>

namespace apex_hooks {

std::string_view to_string(Status status) {
  if (status == Status::pass) return "pass";
  return status == Status::warn ? "warn" : "fail";
}

Status status_of(const Findings& findings) {
  return findings.empty() ? Status::pass : std::ranges::max(findings, {}, &Finding::status).status;
}

std::string to_string(const Findings& findings) {
  std::string text;
  const auto add_line = [&](std::string_view label, const std::string& value) {
    if (!value.empty()) text += fmt::format("\n  {:<10}{}", label, value);
  };
  for (const Finding& finding : findings) {
    if (!text.empty()) text += '\n';
    text += finding.what;
    add_line("where:", finding.where);
    add_line("expected:", finding.expected);
    add_line("got:", finding.got);
    add_line("fix:", finding.fix);
  }
  return text;
}

}  // namespace apex_hooks
