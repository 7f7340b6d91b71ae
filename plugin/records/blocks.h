// Records as labelled facts and aligned tables, for the console and the report.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <apex_hooks/records.h>

namespace apex_hooks {

struct Fact {
  std::string label;
  std::vector<std::string> lines;  // printable
};

using Facts = std::vector<Fact>;
using Row = std::vector<std::string>;

/// The first column is aligned left and the others right.
std::vector<std::string> aligned(const std::vector<Row>& rows);

/// Separated by commas, on as many lines as a terminal needs.
std::vector<std::string> listed(std::vector<std::string> items);

/// Indented, with the labels in a column. Facts without lines are left out.
std::string to_text(const Facts& facts);

Facts facts_of(const RunRecord& run);
Facts facts_of(const ParametersRecord& parameters);
Facts facts_of(const SummaryRecord& summary);

/// What a reader must know to trust the figures.
Facts caveats_of(const SummaryRecord& summary);

Fact passed_checks(std::vector<std::string> names);

/// The name that people see for a module.
std::string module_label(const ModuleRecord& module);

/// The modules with the most FLOPs.
Fact top_modules(const SummaryRecord& summary);

/// "straggler at step 40, rank 3 on n2".
std::string heading_of(const EventRecord& event);

}  // namespace apex_hooks
