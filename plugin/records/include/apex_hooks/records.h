// The records of the log. Figures are for the whole job, ratios are fractions, and what is unknown is empty.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <apex_hooks/counts.h>
#include <apex_hooks/finding.h>

namespace apex_hooks {

inline constexpr int kLogSchema = 1;

struct PeakRecord {
  std::string source;           ///< "table", "measured", "given" or "unknown"
  std::string unit;             ///< what one device is: "gpu", "core" or "rank"
  double devices = 0;           ///< in the whole job, counting shared hardware once
  Peaks flops_per_second = {};  ///< of one of rank 0's devices
};

struct RunRecord {
  double started = 0;  ///< Unix time
  int ranks = 1;
  int hosts = 1;
  std::optional<std::vector<std::pair<std::string, int>>> layout;  ///< outermost axis first
  std::string device;
  PeakRecord peak;
  std::map<std::string, std::string> versions;
  std::int64_t first_step = 1;
};

struct CheckRecord {
  std::string name;
  Status status = Status::pass;
  std::string message;  ///< one short line for a pass
};

struct Holdings {
  std::int64_t elements = 0;
  std::int64_t bytes = 0;
};

struct ParametersRecord {
  /// As ParameterCounts. `apex-hooks run` cannot know them all.
  struct Counts {
    std::optional<std::int64_t> total = {};
    std::optional<std::int64_t> trainable = {};
    std::optional<std::int64_t> active = {};
    std::optional<std::int64_t> idle = {};
  };

  Counts counts;
  std::vector<std::pair<std::string, std::int64_t>> modules;  ///< elements by top-level module
  Holdings least;                                             ///< held by any one rank
  Holdings most;
  std::optional<std::int64_t> rotation_steps;  ///< steps until every byte of every replica has been compared
};

/// The mean rank's seconds.
struct TimeSplit {
  double compute = 0;
  std::optional<double> waiting;  ///< empty where the job's waits are not seen
  std::map<std::string, double> phases;
};

/// The job's own MPI calls, over all ranks.
struct MpiTraffic {
  std::int64_t calls = 0;
  std::int64_t bytes = 0;
  double seconds = 0;  ///< of the mean rank
};

/// What a run of steps did. Amounts are totals over those steps.
struct Throughput {
  double seconds = 0;
  std::optional<std::int64_t> tokens;
  std::optional<std::int64_t> samples;
  std::optional<double> tokens_per_second;
  WideFlops flops;
  std::optional<double> flops_per_second;
  std::optional<double> mfu;
  std::optional<double> hfu;
  std::optional<double> mfu_full_attention;
  TimeSplit time;
  std::optional<MpiTraffic> mpi;
};

struct StepRecord : Throughput {
  std::int64_t step = 0;     ///< the last that it covers
  std::int64_t steps = 1;    ///< how many it covers
  std::optional<int> ranks;  ///< set only where it does not cover every rank
  double ended = 0;          ///< Unix time
  std::optional<double> loss;
  int slowest_rank = 0;
  std::optional<int> busiest_rank;        ///< spent the longest not waiting; empty where waits are not seen
  std::map<std::string, double> metrics;  ///< the job's own: each the mean of the values logged
};

struct EventRecord {
  std::string kind;
  std::int64_t step = 0;
  std::optional<int> rank;
  std::optional<std::string> host;
  std::string message;
};

struct ModuleRecord {
  std::string name;  ///< the module that holds the weight; empty for work that belongs to none
  std::int64_t parameters = 0;
  WideCount forward = 0;
  WideCount backward = 0;
};

struct ExpertRecord {
  std::string name;  ///< "blocks.1.experts.3": its layer is what comes before the last dot
  std::int64_t tokens = 0;
};

struct RankRecord {
  int rank = 0;
  std::string host;
  std::int64_t steps = 0;
  double seconds = 0;
  std::optional<double> waiting;
  WideCount model_flops = 0;
};

struct PauseRecord {
  double seconds = 0;   ///< of the rank that paused longest
  WideCount flops = 0;  ///< all that ran
};

struct MemoryPeak {
  std::int64_t bytes = 0;
  int rank = 0;
};

struct SummaryRecord : Throughput {
  std::int64_t steps = 0;
  std::optional<int> ranks;  ///< set only where it does not cover every rank
  double wall_seconds = 0;   ///< since the library was loaded
  double goodput = 0;        ///< the share of wall_seconds spent in steps
  std::optional<double> wall_tokens_per_second;
  std::map<std::string, PauseRecord> pauses;  ///< "startup" is always among them
  std::optional<MemoryPeak> host_memory;
  std::optional<MemoryPeak> device_memory;
  std::vector<ModuleRecord> modules;  ///< they add up to `flops`
  std::vector<ExpertRecord> experts;
  std::vector<RankRecord> by_rank;                ///< every rank, or the 64 busiest of a larger job
  std::map<std::string, std::int64_t> uncounted;  ///< calls of heavy operators that have no formula
  std::vector<std::string> notes;                 ///< what a reader must know to trust the figures
};

using Record = std::variant<RunRecord, CheckRecord, ParametersRecord, StepRecord, EventRecord, SummaryRecord>;

/// Called with every record, on rank 0, on a thread of its own.
using RecordCallback = std::function<void(const Record&)>;

/// The record's line in the log, without the newline.
std::string to_json_line(const Record& record);

}  // namespace apex_hooks
