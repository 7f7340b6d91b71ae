#include "plugin/records/report/cards.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include <fmt/ranges.h>

#include "common/names.h"
#include "plugin/records/report/verdict.h"
#include "plugin/records/totals.h"
#include "plugin/records/units.h"

namespace apex_hooks::report {
namespace {

constexpr std::size_t kMostModules = 16;
constexpr std::size_t kMostLayers = 16;

Html card(std::string_view title, std::string_view aside, const Html& body) {
  if (body.empty()) return {};
  return html(R"(<section class="card"><h3>{}<small>{}</small></h3>{}</section>)", title, aside, body);
}

Html table(const Row& headings, const Html& rows) {
  if (rows.empty()) return {};
  Html head;
  for (const std::string& heading : headings) head += html("<th>{}</th>", heading);
  return html(R"(<div class="scroll"><table><tr>{}</tr>{}</table></div>)", head, rows);
}

Html segment(std::string_view colour, double fraction) {
  return html(R"(<i class="{}" style="width:{:.2f}%"></i>)", colour, fraction > 0 ? 100 * std::min(fraction, 1.0) : 0);
}

Html split_bar(std::string_view title, const std::vector<Share>& shares) {
  if (shares.empty()) return {};
  Html bar;
  Html legend;
  for (std::size_t i = 0; i < shares.size(); ++i) {
    const std::string colour = fmt::format("c{}", i == 0 ? 0 : 1 + (i - 1) % 5);
    bar += segment(colour, shares[i].fraction);
    legend += html(R"(<span><i class="swatch {}"></i>{} <b>{}</b></span>)", colour, shares[i].name,
                   percent(shares[i].fraction));
  }
  return html(R"(<h4>{}</h4><div class="bar tall">{}</div><p class="legend">{}</p>)", title, bar, legend);
}

Html time_card(const SummaryRecord& summary) {
  Html body = split_bar("Within a step", shares_of(summary.time));
  if (summary.wall_seconds > 0) {
    std::vector<Share> wall = {{"steps", summary.goodput}};
    for (const auto& [name, pause] : summary.pauses) wall.push_back({name, pause.seconds / summary.wall_seconds});
    body += split_bar("Wall time, " + duration(summary.wall_seconds), wall);
  }
  return card("Time", "", body);
}

Html ranks_card(const Run& run) {
  const std::vector<RankRecord>& ranks = run.summary.by_rank;
  if (ranks.size() < 2) return {};
  const auto blamed = rank_to_blame(run);
  const double longest = std::ranges::max(ranks, {}, &RankRecord::seconds).seconds;
  Html rows;
  for (const RankRecord& rank : ranks) {
    const double waiting = rank.waiting.value_or(NAN);
    rows +=
        html(R"(<tr class="{}"><td>{} <small>{}</small></td><td class="wide"><div class="bar">{}{}</div></td>)"
             "<td>{}</td><td>{}</td><td>{}</td></tr>",
             blamed && blamed->rank == rank.rank ? "blamed" : "", rank.rank, rank.host,
             segment("c0", (rank.seconds - rank.waiting.value_or(0)) / longest), segment("c1", waiting / longest),
             percent(waiting / rank.seconds), with_commas(rank.steps), scaled(static_cast<double>(rank.model_flops)));
  }
  const bool all = !run.start || std::ssize(ranks) >= run.start->ranks;
  return card("Ranks", all ? "" : fmt::format("{} of {}", ranks.size(), with_commas(run.start->ranks)),
              table({"rank", "time", "waiting", "steps", "FLOPs"}, rows));
}

Html modules_card(const SummaryRecord& summary) {
  const std::vector<ModuleRecord> modules = largest_modules(summary.modules, kMostModules);
  WideCount most = 0;
  for (const ModuleRecord& module : modules) most = std::max(most, module.forward + module.backward);
  Html rows;
  for (const ModuleRecord& module : modules) {
    const WideCount flops = module.forward + module.backward;
    rows += html(R"(<tr><td class="name">{}</td><td class="wide"><div class="bar">{}{}</div></td>)"
                 "<td>{}</td><td>{}</td><td>{}</td></tr>",
                 module_label(module), segment("c0", static_cast<double>(module.forward / most)),
                 segment("c0 pale", static_cast<double>(module.backward / most)), scaled(static_cast<double>(flops)),
                 percent(static_cast<double>(flops / summary.flops.model())), with_commas(module.parameters));
  }
  return card("Modules", "", table({"module", "forward, backward", "FLOPs", "share", "parameters"}, rows));
}

Html experts_card(const SummaryRecord& summary) {
  const std::vector<ExpertLayer> layers = expert_layers(summary);
  Html rows;
  for (const ExpertLayer& layer : layers | std::views::take(kMostLayers)) {
    const double most = std::ranges::max(layer.shares);
    std::string bars;
    for (std::size_t i = 0; i < layer.shares.size(); ++i) {
      bars += fmt::format("M{} 100v-{:.0f}h.8V100z", i, 100 * layer.shares[i] / most);
    }
    rows += html(R"(<tr><td class="name">{}</td><td class="wide"><svg class="experts" viewBox="0 0 {} 100" )"
                 R"(preserveAspectRatio="none"><path d="{}"/></svg></td><td>{}</td><td>{:.2f}x</td></tr>)",
                 layer.name, layer.shares.size(), bars, percent(most), layer.imbalance);
  }
  return card("Experts", layers.size() > kMostLayers ? fmt::format("the most uneven of {} layers", layers.size()) : "",
              table({"layer", "tokens by expert", "busiest", "vs even"}, rows));
}

Html notice(Status status, std::string_view heading, std::string_view message) {
  return html(R"(<li class="{}"><b>{}</b> <span>{}</span></li>)", to_string(status), heading, message);
}

Html list(const Html& items) { return items.empty() ? items : html(R"(<ul class="scroll">{}</ul>)", items); }

Html events_card(const Run& run) {
  Html items;
  for (const EventRecord& event : run.events) items += notice(Status::warn, heading_of(event), event.message);
  const bool all = std::ssize(run.events) == run.event_count;
  return card("Events", all ? "" : fmt::format("{} of {}", run.events.size(), with_commas(run.event_count)),
              list(items));
}

Html checks_card(const Run& run) {
  std::vector<CheckRecord> checks = run.checks;
  std::ranges::stable_sort(checks, std::greater(), &CheckRecord::status);
  Html items;
  for (const CheckRecord& check : checks) items += notice(check.status, check.name, check.message);
  return card("Checks", "", list(items));
}

Html run_card(const Run& run, const Logs& logs) {
  Facts versions = {{"versions"}};
  for (const auto& [name, version] : run.start.value_or(RunRecord()).versions) {
    versions[0].lines.push_back(fmt::format("{} {}", name, version));
  }
  versions[0].lines = listed(versions[0].lines);

  Html rows;
  for (const Facts& facts : {setting_of(run, logs), facts_of(run.summary), caveats_of(run.summary), versions}) {
    for (const Fact& fact : facts) {
      if (fact.lines.empty()) continue;
      rows += html("<dt>{}</dt><dd>{}</dd>", fact.label, fmt::to_string(fmt::join(fact.lines, " ")));
    }
  }
  return card("Run", "", html("<dl>{}</dl>", rows));
}

}  // namespace

Html tiles_of(const Run& run) {
  const SummaryRecord& summary = run.summary;
  if (summary.steps == 0) return {};
  Html tiles;
  const auto add = [&](std::string_view label, const std::string& figure) {
    tiles += html(R"(<div class="card"><b>{}</b>{}</div>)", figure, label);
  };
  if (summary.mfu) add("MFU", percent(summary.mfu));
  if (summary.tokens_per_second) add("tokens per second", rate(summary.tokens_per_second));
  if (summary.samples && !summary.tokens) add("samples per second", rate(samples_per_second(summary)));
  if (summary.flops_per_second) add("model FLOP/s", scaled(summary.flops_per_second));
  add("per step", duration(summary.seconds / static_cast<double>(summary.steps)));
  if (summary.wall_seconds > 0) add("goodput", percent(summary.goodput));
  if (run.parameters) add("parameters", scaled(run.parameters->counts.total));
  return html(R"(<div class="tiles">{}</div>)", tiles);
}

Html cards_of(const Run& run, const Logs& logs) {
  return html(R"(<div class="columns">{}{}{}{}{}{}{}</div>)", time_card(run.summary), ranks_card(run),
              modules_card(run.summary), experts_card(run.summary), events_card(run), checks_card(run),
              run_card(run, logs));
}

}  // namespace apex_hooks::report
