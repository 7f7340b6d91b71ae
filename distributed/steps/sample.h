// What some ranks did in a run of steps. Samples merge in two directions: over later steps, and over other ranks.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <apex_hooks/counts.h>

#include "distributed/grid.h"

namespace apex_hooks {

/// Tokens or samples. Ranks along `tensor` and `pipeline` see the same ones, so only the first along `tensor` counts
/// them, and only on one stage: the first if it gives them, else the last.
struct Amount {
  static constexpr std::int64_t kNotGiven = -1;
  std::int64_t on_first_stage = kNotGiven;
  std::int64_t on_last_stage = kNotGiven;

  static Amount of(std::optional<std::int64_t> given, const Grid& grid);
  Amount& operator+=(const Amount& more);
  std::optional<std::int64_t> value() const;
};

struct Mean {
  double sum = 0;
  double weight = 0;
  std::int64_t terms = 0;

  static Mean of(double value, double weight = 1) { return {weight > 0 ? value * weight : 0, weight, 1}; }
  Mean& operator+=(const Mean& more);
  double value() const { return sum / weight; }
};

/// Weighted by tokens if every loss came with them, else by samples, else equally.
struct LossMean {
  Mean by_tokens;
  Mean by_samples;
  Mean equally;

  static LossMean of(double loss, std::optional<std::int64_t> tokens, std::optional<std::int64_t> samples);
  LossMean& operator+=(const LossMean& more);
  std::optional<double> value() const;
};

/// The device-seconds that the work would take at peak speed. NaN where a peak is not known, and infinite where some
/// of the work is not.
struct AtPeak {
  double model = 0;
  double repeated = 0;  // recompute and duplicate
  double masked = 0;

  AtPeak& operator+=(const AtPeak& more);
};

/// Time not spent waiting, among the ranks of one pipeline stage.
struct Busy {
  double most = 0;
  int rank = 0;  // that has the most
  double total = 0;
  int ranks = 1;
};

/// The hash of one slice of a replicated weight, and who has it.
struct Imprint {
  std::int64_t step = 0;
  int shard = 0;  // imprints of the same step and shard must be equal
  std::uint64_t hash = 0;
  std::string tensor = {};
  int rank = 0;  // the lowest that has it
  int ranks = 1;
};

/// Something that one rank saw. Of those with the same key, the earliest is kept.
struct Sighting {
  std::string kind;
  std::int64_t step = 0;
  int rank = 0;
  std::string message = {};
};
using Sightings = std::map<std::string, Sighting>;
void merge(Sightings& into, const Sightings& more);

struct ModuleWork {
  std::int64_t parameters = 0;
  WideCount forward = 0;
  WideCount backward = 0;
  WideCount attention = 0;  // the part of `forward`

  ModuleWork& operator+=(const ModuleWork& more);
};
using WorkByModule = std::map<std::string, ModuleWork>;

/// The job's first step on its own, to be held against the model's config.
struct FirstStep {
  Amount tokens;
  Amount samples;
  WideCount masked = 0;
  WorkByModule modules;
};

struct Sample {
  std::int64_t first_step = 0;
  std::int64_t last_step = 0;
  int ranks = 1;
  double devices = 0;
  double seconds = 0;  // of the slowest rank
  int slowest_rank = 0;
  double ended = 0;  // Unix time

  // Sums over the ranks.
  Amount tokens;
  Amount samples;
  LossMean loss;
  WideFlops flops;
  AtPeak at_peak;
  double rank_seconds = 0;
  double waiting = 0;
  std::map<std::string, double> phases;
  std::int64_t mpi_calls = 0;
  std::int64_t mpi_bytes = 0;
  double mpi_seconds = 0;
  std::map<std::string, Mean> metrics;

  int ranks_seeing_waits = 0;
  int ranks_seeing_mpi = 0;
  std::map<int, Busy> busy;       // by stage
  std::vector<Imprint> imprints;  // sorted by step and shard
  Sightings sightings;
  FirstStep first;
  std::vector<std::string> letters;  // from any rank to rank 0, carried unread

  /// Adds the steps that the same ranks took next.
  void append(const Sample& later);

  /// The same without the parts that only a detector wants, some of which would grow with the steps.
  void append_totals(const Sample& later);

  /// Adds what other ranks did in the same steps.
  void join(const Sample& others);
};

template <class Key, class Value>
void add_by_key(std::map<Key, Value>& into, const std::map<Key, Value>& more) {
  for (const auto& [key, value] : more) into[key] += value;
}

}  // namespace apex_hooks
