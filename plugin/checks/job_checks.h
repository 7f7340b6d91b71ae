// The checks that need no model.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "distributed/startup/agreement.h"
#include "distributed/startup/hardware.h"
#include "plugin/checks/inspector.h"

namespace apex_hooks {

struct JobFacts {
  Inspector& inspector;
  const Hardware& hardware;
  const Settings& versions;
};

/// A named check over what is known of the job or the model.
template <class Facts>
struct BuiltInCheck {
  const char* name;
  Outcome (*run)(const Facts&);
};

template <class Facts>
void run_checks(std::span<const BuiltInCheck<Facts>> checks, const Facts& facts) {
  for (const BuiltInCheck<Facts>& check : checks) facts.inspector.check(check.name, [&] { return check.run(facts); });
}

std::span<const BuiltInCheck<JobFacts>> job_checks();

/// The options that decide which collective calls the ranks make must agree before any check can run.
/// `other_names` is what --apex-skip may name besides the job's checks.
void require_sound_options(Inspector& inspector, std::vector<std::string> other_names);

/// This library's, and the group's.
Settings versions_with(const Group& group);

}  // namespace apex_hooks
