#include "plugin/checks/job_checks.h"

#include <algorithm>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace apex_hooks {
namespace {

constexpr const char* kSameFlags = "give every rank the same --apex-* flags and APEX_HOOKS_* variables";

Outcome launcher(const JobFacts& job) {
  if (job.inspector.options().group == Options::Ranks::self) return {};
  Assembly& assembly = job.inspector.assembly();
  return {find_launcher_mismatch(assembly), "the launcher started no rank that is not here"};
}

Outcome versions(const JobFacts& job) {
  return {find_disagreements(job.inspector.assembly(), "version of", job.versions,
                             "run the same build, with the same libraries, on every host"),
          "every rank runs the same libraries"};
}

// These may differ without harm, and a job on mixed hardware may mean its peaks to.
Outcome options(const JobFacts& job) {
  const Options& own = job.inspector.options();
  const Settings settings = {{"--apex-timeout", fmt::to_string(own.timeout)},
                             {"--apex-hang-timeout", fmt::to_string(own.hang_timeout)},
                             {"--apex-model-config", own.model_config},
                             {"--apex-log", own.log},
                             {"--apex-peak-tflops", own.peak_tflops ? fmt::to_string(*own.peak_tflops) : ""}};
  Findings findings = find_disagreements(job.inspector.assembly(), "option", settings, kSameFlags);
  for (Finding& finding : findings) finding.status = Status::warn;
  return {findings, "every rank has the same options"};
}

Outcome values(const JobFacts& job) {
  const Settings& values = job.inspector.options().compare;
  return {find_disagreements(job.inspector.assembly(), "value of", values,
                             "look for a stale file, or a different command line, on those ranks"),
          values.empty() ? "" : "the job's own values agree"};
}

Outcome gpus(const JobFacts& job) { return {job.hardware.shared_gpus(), "no GPU is taken twice"}; }

Outcome cores(const JobFacts& job) {
  return {job.inspector.assembly().share("cores", job.hardware.crowded_cores()), "every thread has a core"};
}

constexpr BuiltInCheck<JobFacts> kJobChecks[] = {
    {"launcher", launcher}, {"versions", versions}, {"options", options},
    {"values", values},     {"gpus", gpus},         {"cores", cores},
};

}  // namespace

std::span<const BuiltInCheck<JobFacts>> job_checks() { return kJobChecks; }

void require_sound_options(Inspector& inspector, std::vector<std::string> other_names) {
  const Options& own = inspector.options();
  std::vector<std::string> own_checks;
  own_checks.reserve(own.own_checks.size());
  for (const Check& check : own.own_checks) own_checks.push_back(check.name);
  constexpr const char* kModes[] = {"fail", "warn", "off"};
  const Settings settings = {
      {"--apex-checks", kModes[static_cast<int>(own.checks)]},
      {"--apex-skip", fmt::format("{}", fmt::join(std::set(own.skip.begin(), own.skip.end()), ","))},
      {"--apex-every", fmt::to_string(own.every)},
      {"--apex-first-step", fmt::to_string(own.first_step)},
      {"--apex-model-config", own.model_config.empty() ? "" : "given"},
      {"own_checks", fmt::format("{}", fmt::join(own_checks, ","))}};
  Findings findings = find_disagreements(inspector.assembly(), "option", settings, kSameFlags);
  inspector.require("options", findings);

  std::vector<std::string> known = std::move(other_names);
  known.insert(known.end(), own_checks.begin(), own_checks.end());
  for (const auto& check : kJobChecks) known.emplace_back(check.name);
  for (const std::string& name : own.skip) {
    if (name.empty() || std::ranges::find(known, name) != known.end()) continue;
    findings.push_back({.what = fmt::format("--apex-skip names '{}', which is no check and no kind of event", name),
                        .expected = fmt::format("some of {}", fmt::join(known, ", "))});
  }
  if (own.every < 1 || own.first_step < 1) findings.push_back({.what = "`every` and `first_step` must be at least 1"});
  inspector.require("options", findings);
}

Settings versions_with(const Group& group) {
  Settings versions = group.versions();
  versions["apex_hooks"] = APEX_HOOKS_VERSION;
  return versions;
}

}  // namespace apex_hooks
