// What a report keeps of each run in a log.
#pragma once

#include <cstdint>
#include <deque>
#include <istream>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <apex_hooks/records.h>

#include "plugin/records/report/trace.h"

namespace apex_hooks::report {

/// Steps that a resumed run went back over.
struct Lost {
  std::int64_t steps = 0;
  double seconds = 0;
};

struct Run {
  std::string name;  ///< the log's, with " #2" where it holds several runs
  bool last_in_log = false;
  std::optional<RunRecord> start;
  std::optional<ParametersRecord> parameters;
  std::vector<CheckRecord> checks;  ///< the gravest result of each
  std::vector<EventRecord> events;  ///< the first few of each kind
  std::int64_t event_count = 0;

  bool finished = false;
  SummaryRecord summary;  ///< of a run that did not finish, what its steps add up to
  std::int64_t first_step = 1;
  std::int64_t last_step = 0;
  double ended = 0;                               ///< Unix time of its last step
  std::map<int, double> waiting_by_busiest_rank;  ///< seconds

  Trace mfu, flops_per_second, tokens_per_second, samples_per_second, step_seconds, loss;
  std::map<std::string, Trace> metrics;  ///< the first few

  struct Timing {
    std::int64_t step;
    std::int64_t steps;
    double seconds;
  };
  std::deque<Timing> timings;  ///< of every step record: a later run may go back to any of them

  std::optional<std::size_t> resumes;  ///< the earlier run that this one continues
  Lost lost;                           ///< this run's steps that a later one did again
};

struct Logs {
  std::vector<Run> runs;
  std::vector<std::string> warnings;

  /// Adds a log's runs. Throws std::runtime_error, naming the log, if it cannot be read or holds no record.
  void read(const std::string& name, std::istream& log);
};

}  // namespace apex_hooks::report
