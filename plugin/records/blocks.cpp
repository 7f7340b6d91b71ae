#include "plugin/records/blocks.h"

#include <algorithm>
#include <utility>

#include <boost/algorithm/string/split.hpp>
#include <fmt/format.h>

#include "common/names.h"
#include "plugin/records/text.h"
#include "plugin/records/totals.h"
#include "plugin/records/units.h"

namespace apex_hooks {
namespace {

constexpr std::size_t kLineWidth = 86;  // after the labels
constexpr std::size_t kTableRows = 8;

using Items = std::vector<std::string>;

std::size_t width_of(std::string_view utf8) {
  return std::ranges::count_if(utf8, [](char byte) { return (byte & 0xC0) != 0x80; });
}

Items filled(const Items& pieces) {
  Items lines;
  for (const std::string& piece : pieces) {
    if (lines.empty() || width_of(lines.back()) + width_of(piece) >= kLineWidth) {
      lines.push_back(piece);
    } else {
      lines.back().append(1, ' ').append(piece);
    }
  }
  return lines;
}

Items wrapped(std::string_view prose) {
  Items words;
  boost::split(words, prose, [](char c) { return c == ' ' || c == '\n'; }, boost::token_compress_on);
  for (std::string& word : words) word = printable(word);
  return filled(words);
}

std::string unit_of(const PeakRecord& peak) { return peak.unit == "gpu" ? "GPU" : printable(peak.unit); }
std::string share(WideCount part, WideCount whole) { return percent(static_cast<double>(part / whole)); }
std::string flop_count(WideCount flops) { return scaled(static_cast<double>(flops), "FLOP"); }

Items peak_items(const PeakRecord& peak) {
  const Peaks& speeds = peak.flops_per_second;
  Items items;
  for (std::size_t i = 0; i < speeds.size(); ++i) {
    if (speeds[i]) items.push_back(fmt::format("{} {}", kArithmeticNames[i], scaled(speeds[i])));
  }
  if (items.empty()) return {"unknown"};
  items.back() += " FLOP/s";
  const bool all_alike = std::equal(speeds.begin(), speeds.end() - 2, speeds.begin() + 1);  // `other` aside
  if (all_alike && speeds.front()) items = {scaled(speeds.front(), "FLOP/s")};
  items.back() += fmt::format(" per {} ({})", unit_of(peak), printable(peak.source));
  return items;
}

std::string held(const Holdings& holdings) {
  return fmt::format("{} ({})", with_commas(holdings.elements), byte_size(holdings.bytes));
}

Items step_items(const SummaryRecord& summary) {
  Items items = {fmt::format("{} in {}", with_commas(summary.steps), duration(summary.seconds))};
  if (summary.steps > 1) items.push_back(duration(summary.seconds / static_cast<double>(summary.steps)) + " each");
  if (summary.tokens) items.push_back(plural(*summary.tokens, "token"));
  if (summary.samples) items.push_back(plural(*summary.samples, "sample"));
  if (summary.ranks) items.push_back(fmt::format("from {} only", plural(*summary.ranks, "rank")));
  return items;
}

Items throughput_items(const Throughput& total) {
  Items items;
  if (total.tokens_per_second) items.push_back(rate(total.tokens_per_second) + " tokens/s");
  if (total.samples) items.push_back(rate(samples_per_second(total)) + " samples/s");
  if (total.flops_per_second) items.push_back(scaled(total.flops_per_second, "FLOP/s"));
  return items;
}

Items mfu_items(const Throughput& total) {
  if (!total.mfu) return {total.hfu ? "unknown, at most the HFU of " + percent(total.hfu) : "unknown"};
  Items items = {percent(total.mfu) + (*total.mfu > 1 ? " (above the peak)" : "")};
  const auto differs = [&](std::optional<double> other) { return other && percent(other) != percent(total.mfu); };
  if (differs(total.hfu)) items.push_back("HFU " + percent(total.hfu));
  if (differs(total.mfu_full_attention)) items.push_back(percent(total.mfu_full_attention) + " with full attention");
  return items;
}

Items time_items(const TimeSplit& time) {
  Items items;
  for (const Share& part : shares_of(time)) items.push_back(printable(part.name) + ' ' + percent(part.fraction));
  return items;
}

Items mpi_items(const std::optional<MpiTraffic>& mpi) {
  if (!mpi || mpi->calls == 0) return {};
  return {plural(mpi->calls, "call"), byte_size(mpi->bytes), duration(mpi->seconds) + " per rank"};
}

Items goodput_items(const SummaryRecord& summary) {
  if (summary.wall_seconds <= 0) return {};
  Items items = {fmt::format("{} of {}", percent(summary.goodput), duration(summary.wall_seconds))};
  for (const auto& [name, pause] : summary.pauses) items.push_back(printable(name) + ' ' + duration(pause.seconds));
  return items;
}

Items memory_items(const SummaryRecord& summary) {
  Items items;
  for (const auto& [kind, peak] : {std::pair("device", summary.device_memory), {"host", summary.host_memory}}) {
    if (peak) items.push_back(fmt::format("{} peak {} on rank {}", kind, byte_size(peak->bytes), peak->rank));
  }
  return items;
}

Items uncounted_items(const SummaryRecord& summary) {
  Items items;
  for (const auto& [name, calls] : summary.uncounted) {
    items.push_back(fmt::format("{} ({})", printable(name), plural(calls, "call")));
  }
  return items;
}

}  // namespace

std::vector<std::string> aligned(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i]));
  }
  std::vector<std::string> lines;
  for (const Row& row : rows) {
    std::string& line = lines.emplace_back();
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::size_t padding = widths[i] - width_of(row[i]);
      i == 0 ? line.append(row[i]).append(padding, ' ') : line.append(padding + 2, ' ').append(row[i]);
    }
  }
  return lines;
}

std::vector<std::string> listed(std::vector<std::string> items) {
  for (std::size_t i = 1; i < items.size(); ++i) items[i - 1] += ',';
  return filled(items);
}

std::string to_text(const Facts& facts) {
  std::string text;
  for (const Fact& fact : facts) {
    std::string_view label = fact.label;
    for (const std::string& line : fact.lines) text += fmt::format("  {:<10}  {}\n", std::exchange(label, ""), line);
  }
  return text;
}

Facts facts_of(const RunRecord& run) {
  Items job = {fmt::format("{} on {}", plural(run.ranks, "rank"), plural(run.hosts, "host"))};
  if (run.layout && !run.layout->empty() && run.ranks > 1) {
    job.emplace_back();
    for (const auto& [axis, size] : *run.layout) {
      job.back() += fmt::format("{}{} {}", job.back().empty() ? "" : " x ", printable(axis), size);
    }
  }
  if (run.first_step != 1) job.push_back("resumed at step " + with_commas(run.first_step));

  Items device;
  if (!run.device.empty()) device.push_back(printable(run.device));
  if (const double devices = run.peak.devices; devices > 0) {
    device.push_back(fmt::format("{:g} {}{}", devices, unit_of(run.peak), devices == 1 ? "" : "s"));
  }
  return {{"run", listed(job)}, {"device", listed(device)}, {"peak", listed(peak_items(run.peak))}};
}

Facts facts_of(const ParametersRecord& parameters) {
  const auto& [total, trainable, active, idle] = parameters.counts;
  Items totals = {total ? with_commas(*total) + " total" : "unknown"};
  if (trainable) totals.push_back((trainable == total ? "all" : with_commas(*trainable)) + " trainable");
  if (active && idle != 0) totals.push_back(with_commas(*active) + " active per token");

  std::vector<ModuleRecord> modules;
  modules.reserve(parameters.modules.size());
  for (const auto& [name, elements] : parameters.modules) modules.push_back({.name = name, .parameters = elements});
  std::vector<Row> rows;
  for (const ModuleRecord& module : largest_modules(modules, kTableRows)) {
    rows.push_back(
        {"  " + module_label(module), with_commas(module.parameters), share(module.parameters, total.value_or(0))});
  }

  const std::string least = held(parameters.least);
  const std::string most = held(parameters.most);
  Facts facts = {{"parameters", listed(totals)}, {"", aligned(rows)}};
  if (parameters.most.elements > 0) facts.push_back({"per rank", {least == most ? most : least + " to " + most}});
  return facts;
}

Facts facts_of(const SummaryRecord& summary) {
  return {{"steps", listed(step_items(summary))},   {"throughput", listed(throughput_items(summary))},
          {"MFU", listed(mfu_items(summary))},      {"time", listed(time_items(summary.time))},
          {"MPI", listed(mpi_items(summary.mpi))},  {"goodput", listed(goodput_items(summary))},
          {"memory", listed(memory_items(summary))}};
}

Facts caveats_of(const SummaryRecord& summary) {
  Facts facts = {{"uncounted", listed(uncounted_items(summary))}};
  for (const std::string& note : summary.notes) facts.push_back({"note", wrapped(note)});
  return facts;
}

Fact passed_checks(std::vector<std::string> names) {
  for (std::string& name : names) name = printable(name);
  if (!names.empty()) names.front().insert(0, "passed: ");
  return {"checks", listed(std::move(names))};
}

std::string module_label(const ModuleRecord& module) {
  return module.name.empty() ? "(no module)" : printable(module.name);
}

Fact top_modules(const SummaryRecord& summary) {
  std::vector<Row> rows;
  for (const ModuleRecord& module : largest_modules(summary.modules, kTableRows)) {
    const WideCount flops = module.forward + module.backward;
    if (flops > 0) rows.push_back({module_label(module), flop_count(flops), share(flops, summary.flops.model())});
  }
  return {"modules", aligned(rows)};
}

std::string heading_of(const EventRecord& event) {
  std::string heading = printable(event.kind);
  if (event.step > 0) heading += " at step " + with_commas(event.step);
  if (event.rank) heading += fmt::format(", rank {}", *event.rank);
  if (event.host) heading += " on " + printable(*event.host);
  return heading;
}

}  // namespace apex_hooks
