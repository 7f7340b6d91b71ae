#include "plugin/records/report/run.h"

#include <algorithm>
#include <limits>
#include <ranges>

#include <fmt/format.h>

#include "common/names.h"
#include "plugin/records/report/reader.h"
#include "plugin/records/text.h"
#include "plugin/records/totals.h"

namespace apex_hooks::report {
namespace {

constexpr std::size_t kMostRuns = 10'000;
constexpr std::size_t kMostMetrics = 4;
constexpr std::size_t kMostChecks = 200;
constexpr std::size_t kMostEvents = 200;
constexpr std::ptrdiff_t kMostEventsOfAKind = 25;
constexpr double kClockSkew = 60;  // seconds, between the hosts of two runs

class RunBuilder {
 public:
  void add(RunRecord&& start) { run_.start = std::move(start); }
  void add(ParametersRecord&& parameters) { run_.parameters = std::move(parameters); }

  void add(CheckRecord&& check) {
    const auto same = std::ranges::find(run_.checks, check.name, &CheckRecord::name);
    if (same == run_.checks.end()) {
      if (run_.checks.size() < kMostChecks) run_.checks.push_back(std::move(check));
    } else if (check.status >= same->status) {
      *same = std::move(check);
    }
  }

  void add(EventRecord&& event) {
    ++run_.event_count;
    if (run_.events.size() < kMostEvents &&
        std::ranges::count(run_.events, event.kind, &EventRecord::kind) < kMostEventsOfAKind) {
      run_.events.push_back(std::move(event));
    }
  }

  void add(SummaryRecord&& summary) {
    run_.summary = std::move(summary);
    run_.finished = true;
  }

  void add(StepRecord&& step) {
    trace(step);
    run_.timings.push_back({step.step, step.steps, step.seconds});
    if (step.busiest_rank) run_.waiting_by_busiest_rank[*step.busiest_rank] += step.time.waiting.value_or(0);
    step.metrics.clear();  // a job may invent names without end
    if (total_) return extend(*total_, step);
    total_ = std::move(step);
  }

  Run build() && {
    if (run_.start) run_.first_step = run_.start->first_step;
    run_.last_step = run_.first_step - 1;
    if (!total_) return std::move(run_);
    if (run_.first_step == 1) run_.first_step = run_.timings.front().step - run_.timings.front().steps + 1;
    run_.last_step = total_->step;
    run_.ended = total_->ended;
    if (!run_.finished) {
      static_cast<Throughput&>(run_.summary) = static_cast<const Throughput&>(*total_);
      run_.summary.steps = total_->steps;
      run_.summary.ranks = total_->ranks;
    }
    return std::move(run_);
  }

 private:
  void trace(const StepRecord& step) {
    const auto steps = static_cast<double>(step.steps);
    run_.mfu.add(step.step, step.mfu, step.seconds);
    run_.flops_per_second.add(step.step, step.flops_per_second, step.seconds);
    run_.tokens_per_second.add(step.step, step.tokens_per_second, step.seconds);
    run_.samples_per_second.add(step.step, samples_per_second(step), step.seconds);
    run_.step_seconds.add(step.step, step.seconds / steps, steps);
    run_.loss.add(step.step, step.loss, steps);
    for (const auto& [name, value] : step.metrics) {
      if (run_.metrics.size() < kMostMetrics || run_.metrics.contains(name)) {
        run_.metrics[name].add(step.step, value, steps);
      }
    }
  }

  Run run_;
  std::optional<StepRecord> total_;
};

// Sorts one log's records into runs. Where lines have no id, each run record starts a new one.
class RunSorter {
 public:
  void add(Record&& record, std::string_view id) {
    auto place = places_.find(id);
    if (place == places_.end() || (id.empty() && std::holds_alternative<RunRecord>(record))) {
      if (builders.size() == kMostRuns) throw std::runtime_error("it holds more than " + plural(kMostRuns, "run"));
      place = places_.insert_or_assign(std::string(id), &builders.emplace_back()).first;
    }
    std::visit([&](auto& typed) { place->second->add(std::move(typed)); }, record);
  }

  std::deque<RunBuilder> builders;

 private:
  std::map<std::string, RunBuilder*, std::less<>> places_;
};

// Runs in different logs may be two experiments from one checkpoint, so there the later must start inside the earlier.
bool continues(const Run& later, const Run& earlier, bool same_log) {
  if (later.first_step <= 1 || earlier.timings.empty()) return false;
  if (later.parameters && earlier.parameters && later.parameters->counts.total != earlier.parameters->counts.total) {
    return false;
  }
  if (later.start && later.start->started > 0 && later.start->started < earlier.ended - kClockSkew) return false;
  return same_log || (earlier.first_step < later.first_step && later.first_step <= earlier.last_step + 1);
}

// Books the run's steps from `first` on as lost, and forgets them so that none is lost twice.
void go_back(Run& run, std::int64_t first) {
  while (!run.timings.empty() && run.timings.back().step >= first) {
    Run::Timing& last = run.timings.back();
    const std::int64_t steps = std::min(last.steps, last.step - first + 1);
    const double seconds = last.seconds * static_cast<double>(steps) / static_cast<double>(last.steps);
    run.lost = {saturating_sum(run.lost.steps, steps), run.lost.seconds + seconds};
    last = {last.step - steps, last.steps - steps, last.seconds - seconds};
    if (last.steps == 0) run.timings.pop_back();
  }
}

void link_last(std::vector<Run>& runs, std::size_t first_of_log) {
  Run& later = runs.back();
  for (std::size_t i = runs.size() - 1; i-- > 0 && !later.resumes;) {
    if (continues(later, runs[i], i >= first_of_log)) later.resumes = i;
  }
  for (auto earlier = later.resumes; earlier; earlier = runs[*earlier].resumes) {
    go_back(runs[*earlier], later.first_step);
  }
}

}  // namespace

void Logs::read(const std::string& name, std::istream& log) try {
  RunSorter sorter;
  const Skipped skipped = read_records(log, std::bind_front(&RunSorter::add, &sorter));
  if (sorter.builders.empty()) {
    throw std::runtime_error("it holds no apex-hooks records" +
                             (skipped.first.empty() ? "" : " (" + skipped.first + ')'));
  }
  if (skipped.lines > 0) {
    warnings.push_back(
        fmt::format("{}: skipped {} ({})", printable(name), plural(skipped.lines, "line"), skipped.first));
  }

  const std::size_t first_of_log = runs.size();
  for (RunBuilder& builder : sorter.builders) {
    Run& run = runs.emplace_back(std::move(builder).build());
    run.name = printable(sorter.builders.size() == 1 ? name : fmt::format("{} #{}", name, runs.size() - first_of_log));
    link_last(runs, first_of_log);
  }
  runs.back().last_in_log = true;
} catch (const std::runtime_error& error) {
  throw std::runtime_error(fmt::format("cannot read {}: {}", printable(name), error.what()));
}

}  // namespace apex_hooks::report
