// A figure over the steps, drawn as inline SVG.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "plugin/records/report/html.h"
#include "plugin/records/report/run.h"

namespace apex_hooks::report {

struct Chart {
  enum class Unit { number, fraction, rate, seconds };

  std::string title;
  Unit unit;
  std::function<const Trace*(const Run&)> trace;  ///< null where the run has none
};

/// The class that gives a run its colour.
std::string colour_of(std::size_t run);

/// A line for each run's mean, a band from its least to its most, and a mark for each event. Empty with no data.
Html draw(const Chart& chart, std::span<const Run> runs);

}  // namespace apex_hooks::report
