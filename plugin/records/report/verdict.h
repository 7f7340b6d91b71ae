// What the runs mean, in words and figures that the terminal and the page share. All text is printable.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "plugin/records/blocks.h"
#include "plugin/records/report/run.h"

namespace apex_hooks::report {

/// "MFU 21%: 46% of the step waits on rank 3, host n2".
std::string verdict_of(const Run& run);

/// The rank that the others wait for, where the log shows that there is one.
std::optional<RankRecord> rank_to_blame(const Run& run);

/// The run's set-up, and how it ended or was resumed.
Facts setting_of(const Run& run, const Logs& logs);

/// "20 steps done twice cost 10.0 s, 16.7% of the time in steps". Empty if none were.
std::string lost_time(const Logs& logs);

/// A heading, then a row for each run.
std::vector<Row> comparison(const Logs& logs);

struct ExpertLayer {
  std::string name;
  std::vector<double> shares;  ///< of the layer's tokens, by expert
  double imbalance = 0;        ///< the busiest expert's tokens over the mean expert's
};

/// The most uneven first.
std::vector<ExpertLayer> expert_layers(const SummaryRecord& summary);

}  // namespace apex_hooks::report
