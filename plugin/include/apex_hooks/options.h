// The hooks' settings. Each `--apex-some-name` flag is also the variable APEX_HOOKS_SOME_NAME; a flag beats it.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <apex_hooks/finding.h>
#include <apex_hooks/records.h>

namespace apex_hooks {

/// A start-up check of the job's own. It runs on every rank, and returns what is wrong there.
struct Check {
  std::string name;
  std::function<Findings()> run;
};

struct Options {
  enum class Checks { fail, warn, off };
  enum class Ranks { world, self };

  bool enabled = false;  ///< --apex-hooks; without it attach() does nothing
  std::string log = {};  ///< appended to; empty for a new timestamped file
  std::int64_t every = 1;
  Checks checks = Checks::fail;
  std::vector<std::string> skip = {};  ///< names of checks, and kinds of event, to leave out
  double timeout = 300;
  double hang_timeout = 600;  ///< 0: never
  std::int64_t first_step = 1;
  Ranks group = Ranks::world;
  std::optional<double> peak_tflops = {};
  std::string model_config = {};
  std::string tensorboard = {};
  std::string prometheus = {};
  bool quiet = false;  ///< nothing on the console but warnings and failures

  // These have no flag.
  std::vector<Check> own_checks = {};
  std::map<std::string, std::string> compare = {};  ///< values that must be the same on every rank
  std::vector<RecordCallback> callbacks = {};

  /// Takes the `--apex-*` flags out of argv and leaves the rest. Throws CheckError for a wrong one.
  static Options parse(int& argc, char** argv);
};

}  // namespace apex_hooks
