#include <algorithm>

#include <fmt/ranges.h>

#include "common/names.h"
#include "plugin/records/report/report.h"
#include "plugin/records/report/verdict.h"
#include "plugin/records/text.h"
#include "plugin/records/units.h"

namespace apex_hooks::report {
namespace {

void add_message(Fact& fact, const std::string& heading, std::string_view message) {
  fact.lines.push_back(heading);
  if (message.empty()) return;
  for (const std::string& line : printable_lines(message)) fact.lines.push_back("  " + line);
}

Fact checks_of(const Run& run) {
  std::vector<std::string> passed;
  for (const CheckRecord& check : run.checks) {
    if (check.status == Status::pass) passed.push_back(check.name);
  }
  Fact fact = passed_checks(passed);
  for (const CheckRecord& check : run.checks) {
    if (check.status == Status::pass) continue;
    add_message(fact, (check.status == Status::fail ? "failed: " : "warned: ") + printable(check.name), check.message);
  }
  return fact;
}

// The first of each kind.
Fact events_of(const Run& run) {
  Fact fact{.label = "events"};
  std::int64_t more = run.event_count;
  for (const EventRecord& event : run.events) {
    if (&*std::ranges::find(run.events, event.kind, &EventRecord::kind) != &event) continue;
    add_message(fact, heading_of(event), event.message);
    --more;
  }
  if (more > 0) fact.lines.push_back(fmt::format("and {} more", with_commas(more)));
  return fact;
}

Fact experts_of(const Run& run) {
  const std::vector<ExpertLayer> layers = expert_layers(run.summary);
  if (layers.empty()) return {};
  const ExpertLayer& worst = layers.front();
  return {"experts",
          {fmt::format("the busiest of {} takes {} of the tokens in {}, {:.2f}x an even share", worst.shares.size(),
                       percent(std::ranges::max(worst.shares)), worst.name, worst.imbalance)}};
}

std::string run_report(const Run& run, const Logs& logs) {
  std::string text = fmt::format("{}\n{}\n\n{}", run.name, verdict_of(run), to_text(setting_of(run, logs)));
  if (run.summary.steps > 0) text += to_text(facts_of(run.summary));
  return text + to_text({top_modules(run.summary), experts_of(run), checks_of(run), events_of(run)}) +
         to_text(caveats_of(run.summary));
}

}  // namespace

std::string terminal_report(const Logs& logs) {
  std::vector<std::string> parts;
  parts.reserve(logs.runs.size());
  for (const Run& run : logs.runs) parts.push_back(run_report(run, logs));
  if (logs.runs.size() > 1) parts.push_back(fmt::format("{}\n", fmt::join(aligned(comparison(logs)), "\n")));
  if (const std::string lost = lost_time(logs); !lost.empty()) parts.push_back(lost + '\n');
  return fmt::to_string(fmt::join(parts, "\n"));
}

}  // namespace apex_hooks::report
