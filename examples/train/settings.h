// train's flags and the model's sizes.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include <apex_hooks/apex1.h>
#include <apex_hooks/options.h>

namespace train {

using Config = apex_hooks::Apex1Config;

/// Layer 1 is the first that can have them.
inline bool has_experts(const Config& config) { return config.n_layers > 1 && config.has_experts(1); }

inline std::int64_t spec_heads(const Config& config) {
  return config.multi_token_head.enabled ? config.multi_token_head.n_predict : 0;
}

struct UsageError : std::runtime_error {
  using runtime_error::runtime_error;
};

/// Thrown for --help, with the text to show.
struct Help : std::runtime_error {
  using runtime_error::runtime_error;
};

/// How many ranks lie along each axis. They multiply to the ranks of the job.
struct Degrees {
  int data = 1;
  int pipeline = 1;
  int expert = 1;
  int tensor = 1;
  bool fsdp = false;

  /// How many groups of ranks read different sequences.
  int replicas() const { return data * expert; }
};

struct Settings {
  Config model;
  std::string data;    ///< empty for the built-in text
  std::string losses;  ///< empty for no file
  std::int64_t steps = 100;
  std::int64_t batch = 16;
  std::int64_t seq_len = 64;
  std::int64_t accumulate = 1;
  std::int64_t micro_batches = 1;
  std::int64_t seed = 1;
  double lr = 2e-3;
  bool checkpoint = false;
  bool cuda = false;
  Degrees degrees;
  apex_hooks::Options hooks;
};

/// Throws UsageError for a wrong flag, or for a layout that does not divide the model or the job's `ranks`.
Settings read_settings(int argc, char** argv, int ranks);

}  // namespace train
