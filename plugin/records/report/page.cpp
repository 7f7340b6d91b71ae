#include <algorithm>
#include <set>

#include "assets.h"
#include "common/names.h"
#include "plugin/records/report/cards.h"
#include "plugin/records/report/chart.h"
#include "plugin/records/report/report.h"
#include "plugin/records/report/verdict.h"

namespace apex_hooks::report {
namespace {

// Of a log with many runs, the last.
constexpr std::size_t kMostRunsDrawn = 48;
constexpr std::size_t kMostRunsDescribed = 6;
constexpr std::size_t kMostMetricsDrawn = 4;

constexpr std::string_view kPage = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<title>{0} - apex-hooks</title>
<style>{2}</style>
</head>
<body>
<header><b>apex-hooks</b> {0}</header>
<main>{1}</main>
<div id="tip" hidden></div>
<script>{3}</script>
</body>
</html>
)";

std::span<const Run> last_runs(const Logs& logs, std::size_t count) {
  return std::span(logs.runs).last(std::min(count, logs.runs.size()));
}

Html charts_of(std::span<const Run> runs) {
  using enum Chart::Unit;
  const auto chart = [&](const std::string& title, Chart::Unit unit, Trace Run::* trace) {
    return draw({title, unit, [&](const Run& run) { return &(run.*trace); }}, runs);
  };
  Html charts = chart("MFU", fraction, &Run::mfu);
  if (charts.empty()) charts = chart("Model FLOP/s", rate, &Run::flops_per_second);
  const Html tokens = chart("Tokens per second", rate, &Run::tokens_per_second);
  charts += tokens.empty() ? chart("Samples per second", rate, &Run::samples_per_second) : tokens;
  charts += chart("Loss", number, &Run::loss);
  charts += chart("Step time", seconds, &Run::step_seconds);

  return html(R"(<div class="charts">{}</div>)", charts);
}

Html metric_charts_of(std::span<const Run> runs) {
  Html charts;
  std::set<std::string> metrics;
  for (const Run& run : runs) {
    for (const auto& [name, trace] : run.metrics) {
      if (metrics.size() < kMostMetricsDrawn) metrics.insert(name);
    }
  }
  for (const std::string& name : metrics) {
    const auto trace = [&](const Run& run) { return run.metrics.contains(name) ? &run.metrics.at(name) : nullptr; };
    charts += draw({name, Chart::Unit::number, trace}, runs);
  }
  return html(R"(<div class="charts">{}</div>)", charts);
}

Html comparison_table(const Logs& logs, std::size_t drawn) {
  const std::vector<Row> rows = comparison(logs);
  Html table;
  for (const std::string& heading : rows.front()) table += html("<th>{}</th>", heading);
  table = html("<tr>{}</tr>", table);
  for (std::size_t i = 0; i < drawn; ++i) {
    const Row& row = rows[rows.size() - drawn + i];
    Html cells = html(R"(<td class="name"><i class="swatch {}"></i>{}</td>)", colour_of(i), row.front());
    for (const std::string& cell : std::span(row).subspan(1)) cells += html("<td>{}</td>", cell);
    table += html("<tr>{}</tr>", cells);
  }
  return html(R"(<section class="card scroll"><table>{}</table></section>)", table);
}

Html one_run(const Logs& logs) {
  const Run& run = logs.runs.front();
  return html("<h1>{}</h1>{}{}{}{}", verdict_of(run), tiles_of(run), charts_of(logs.runs), cards_of(run, logs),
              metric_charts_of(logs.runs));
}

Html several_runs(const Logs& logs) {
  const std::span<const Run> drawn = last_runs(logs, kMostRunsDrawn);
  const std::string lost = lost_time(logs);
  Html body = html("<h1>{}</h1>{}{}{}", lost.empty() ? plural(std::ssize(drawn), "run") + " compared" : lost,
                   comparison_table(logs, drawn.size()), charts_of(drawn), metric_charts_of(drawn));
  for (const Run& run : last_runs(logs, kMostRunsDescribed)) {
    body += html(R"(<h2><small><i class="swatch {}"></i>{}</small>{}</h2>{}{})", colour_of(&run - drawn.data()),
                 run.name, verdict_of(run), tiles_of(run), cards_of(run, logs));
  }
  return body;
}

}  // namespace

std::string html_report(const Logs& logs) {
  const bool single = logs.runs.size() == 1;
  Html body = single ? one_run(logs) : several_runs(logs);
  for (const std::string& warning : logs.warnings) body += html(R"(<p class="legend">{}</p>)", warning);
  return html(kPage, single ? logs.runs.front().name : plural(std::ssize(logs.runs), "run"), body, Html{kPageStyle},
              Html{kPageScript})
      .markup;
}

}  // namespace apex_hooks::report
