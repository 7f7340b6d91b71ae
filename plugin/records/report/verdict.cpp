#include "plugin/records/report/verdict.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/format.h>

#include "common/names.h"
#include "plugin/records/text.h"
#include "plugin/records/totals.h"
#include "plugin/records/units.h"

namespace apex_hooks::report {
namespace {

constexpr double kWorthNaming = 0.1;  // of the step

double per_step(double seconds, std::int64_t steps) { return seconds / static_cast<double>(steps); }

// The busiest rank, if its lead over the median rank explains at least half of the waiting.
std::optional<RankRecord> outlier(const SummaryRecord& summary) {
  std::vector<std::pair<double, const RankRecord*>> busy;
  for (const RankRecord& rank : summary.by_rank) {
    const double seconds = per_step(rank.seconds - rank.waiting.value_or(NAN), rank.steps);
    if (std::isfinite(seconds)) busy.emplace_back(seconds, &rank);
  }
  if (busy.size() < 2) return {};
  std::ranges::sort(busy);
  const double lead = busy.back().first - busy[(busy.size() - 1) / 2].first;
  if (lead >= per_step(*summary.time.waiting, summary.steps) / 2) return *busy.back().second;
  return {};
}

// Some rank is always the busiest, so without each rank's totals it must also have been named a straggler.
std::optional<RankRecord> named_straggler(const Run& run) {
  for (const EventRecord& event : run.events) {
    if (event.kind != "straggler" || !event.rank) continue;
    const auto waited = run.waiting_by_busiest_rank.find(*event.rank);
    if (waited != run.waiting_by_busiest_rank.end() && waited->second > *run.summary.time.waiting / 2) {
      return RankRecord{.rank = *event.rank, .host = event.host.value_or("")};
    }
  }
  return {};
}

std::string waits_for(const Run& run) {
  const auto rank = rank_to_blame(run);
  if (!rank) return "waits for other ranks";
  return fmt::format("waits on rank {}{}", rank->rank, rank->host.empty() ? "" : ", host " + printable(rank->host));
}

// What takes the most of the step without adding to the model's FLOPs.
std::string main_cost(const Run& run) {
  const SummaryRecord& summary = run.summary;
  const std::vector<Share> shares = shares_of(summary.time);
  double largest = kWorthNaming;
  std::string cause;
  const auto consider = [&](double share_of_step, double share, const std::string& what) {
    if (share_of_step >= largest) std::tie(largest, cause) = std::pair(share_of_step, percent(share, 0) + what);
  };
  for (std::size_t i = 1; i < shares.size(); ++i) {
    const bool waiting = i == 1 && summary.time.waiting;
    consider(shares[i].fraction, shares[i].fraction,
             " of the step " + (waiting ? waits_for(run) : "goes to " + printable(shares[i].name)));
  }
  const WideFlops& flops = summary.flops;
  const double compute = shares.empty() ? 1 : shares.front().fraction;
  for (const auto& [extra, what] : {std::pair(flops.recompute, " of the FLOPs are recomputed"),
                                    {flops.duplicate, " of the FLOPs are repeated along the tensor axis"}}) {
    const auto share = static_cast<double>(extra / (flops.model() + flops.recompute + flops.duplicate));
    consider(share * compute, share, what);
  }
  if (!cause.empty() || shares.empty()) return cause;
  if (!summary.time.waiting && run.start && run.start->ranks > 1)
    return "time spent waiting for other ranks is not seen";
  return percent(compute, 0) + " of the step is compute";
}

std::string step_range(const Run& run) {
  if (run.last_step < run.first_step) return "none";
  return fmt::format("{} to {}", with_commas(run.first_step), with_commas(run.last_step));
}

}  // namespace

std::optional<RankRecord> rank_to_blame(const Run& run) {
  const SummaryRecord& summary = run.summary;
  if (!(summary.time.waiting > 0)) return {};
  return summary.by_rank.empty() ? named_straggler(run) : outlier(summary);
}

std::string verdict_of(const Run& run) {
  if (run.summary.steps == 0) {
    const auto failed = std::ranges::find(run.checks, Status::fail, &CheckRecord::status);
    return failed == run.checks.end() ? "No steps" : fmt::format("No steps: check {} failed", printable(failed->name));
  }
  const auto mfu = run.summary.mfu;
  std::string verdict = "MFU " + (mfu ? percent(mfu, *mfu < 0.1 ? 1 : 0) : "unknown");
  const std::string cause = mfu > 1 ? "above the peak, so check the peak" : main_cost(run);
  return cause.empty() ? verdict : fmt::format("{}: {}", verdict, cause);
}

Facts setting_of(const Run& run, const Logs& logs) {
  Facts facts = run.start ? facts_of(*run.start) : Facts();
  if (run.parameters) facts.push_back(facts_of(*run.parameters).front());
  if (run.resumes) facts.push_back({"resumes", {logs.runs[*run.resumes].name}});
  if (run.lost.steps > 0) {
    facts.push_back({"lost",
                     {fmt::format("{}, in {} done again after a restart", duration(run.lost.seconds),
                                  plural(run.lost.steps, "step"))}});
  }
  if (!run.finished) facts.push_back({"unfinished", {"no summary: the job is still running, or was stopped"}});
  return facts;
}

std::string lost_time(const Logs& logs) {
  Lost lost;
  double seconds = 0;
  for (const Run& run : logs.runs) {
    lost = {saturating_sum(lost.steps, run.lost.steps), lost.seconds + run.lost.seconds};
    seconds += run.summary.seconds;
  }
  if (lost.steps == 0) return {};
  return fmt::format("{} done twice: {} lost, {} of the time in steps", plural(lost.steps, "step"),
                     duration(lost.seconds), percent(lost.seconds / seconds));
}

std::vector<Row> comparison(const Logs& logs) {
  std::vector<Row> rows = {{"run", "ranks", "steps", "step time", "tokens/s", "FLOP/s", "MFU", "waiting", "vs first"}};
  const auto unknown = std::optional<double>();
  const double first = logs.runs.front().summary.flops_per_second.value_or(NAN);
  for (const Run& run : logs.runs) {
    const SummaryRecord& summary = run.summary;
    const double speed = summary.flops_per_second.value_or(NAN) / first;
    rows.push_back({run.name, run.start ? with_commas(run.start->ranks) : "-", step_range(run),
                    duration(per_step(summary.seconds, summary.steps)), rate(summary.tokens_per_second),
                    scaled(summary.flops_per_second), percent(summary.mfu),
                    percent(summary.time.waiting ? *summary.time.waiting / summary.seconds : unknown),
                    std::isfinite(speed) ? fmt::format("{:.2f}x", speed) : "-"});
  }
  return rows;
}

std::vector<ExpertLayer> expert_layers(const SummaryRecord& summary) {
  // Shorter names first, so that expert 10 follows expert 9.
  std::vector<ExpertRecord> experts = summary.experts;
  std::ranges::sort(experts, {}, [](const ExpertRecord& expert) {
    return std::pair(expert.name.size(), std::string_view(expert.name));
  });
  std::map<std::string_view, std::vector<double>> tokens;
  for (const ExpertRecord& expert : experts) {
    tokens[module_of(expert.name)].push_back(std::max(static_cast<double>(expert.tokens), 0.0));
  }
  std::vector<ExpertLayer> layers;
  for (auto& [name, shares] : tokens) {
    const double total = std::reduce(shares.begin(), shares.end());
    if (total == 0) continue;
    for (double& share : shares) share /= total;
    layers.push_back({printable(name), shares, std::ranges::max(shares) * static_cast<double>(shares.size())});
  }
  std::ranges::stable_sort(layers, std::greater(), &ExpertLayer::imbalance);
  return layers;
}

}  // namespace apex_hooks::report
