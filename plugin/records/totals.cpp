#include "plugin/records/totals.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include <fmt/format.h>

#include "common/names.h"

namespace apex_hooks {
namespace {

void add(std::int64_t& total, std::int64_t more) { total = saturating_sum(total, more); }
void add(double& total, double more) { total += more; }

void add(MpiTraffic& total, const MpiTraffic& more) {
  add(total.calls, more.calls);
  add(total.bytes, more.bytes);
  add(total.seconds, more.seconds);
}

void add(ModuleRecord& total, const ModuleRecord& more) {
  add(total.parameters, more.parameters);
  total.forward += more.forward;
  total.backward += more.backward;
}

template <class T>
void add(std::optional<T>& total, const std::optional<T>& more) {
  if (more) add(total ? *total : total.emplace(), *more);
}

// The later record's part in a mean.
double weight(double earlier, double later) { return earlier + later > 0 ? later / (earlier + later) : 0.5; }
double weight(std::int64_t earlier, std::int64_t later) {
  return weight(static_cast<double>(earlier), static_cast<double>(later));
}

double mean(double earlier, double later, double weight) { return earlier * (1 - weight) + later * weight; }

// A rate that is unknown for a part of the time is unknown for the whole.
void extend_rate(std::optional<double>& rate, std::optional<double> later, double weight) {
  if (weight == 1) {
    rate = later;
  } else if (weight > 0) {
    rate = rate && later ? std::optional(mean(*rate, *later, weight)) : std::nullopt;
  }
}

double loss_weight(const StepRecord& earlier, const StepRecord& later) {
  if (earlier.tokens && later.tokens) return weight(*earlier.tokens, *later.tokens);
  if (earlier.samples && later.samples) return weight(*earlier.samples, *later.samples);
  return weight(earlier.steps, later.steps);
}

void extend_throughput(Throughput& total, const Throughput& later) {
  for (const auto rate :
       {&Throughput::flops_per_second, &Throughput::mfu, &Throughput::hfu, &Throughput::mfu_full_attention}) {
    extend_rate(total.*rate, later.*rate, weight(total.seconds, later.seconds));
  }
  add(total.seconds, later.seconds);
  add(total.tokens, later.tokens);
  add(total.samples, later.samples);
  if (total.tokens && total.seconds > 0) total.tokens_per_second = static_cast<double>(*total.tokens) / total.seconds;
  total.flops += later.flops;
  add(total.time.compute, later.time.compute);
  add(total.time.waiting, later.time.waiting);
  for (const auto& [name, seconds] : later.time.phases) add(total.time.phases[name], seconds);
  add(total.mpi, later.mpi);
}

// "blocks.*.ffn" for "blocks.3.ffn.up" at depth 3. At depth 0 each module stands alone.
std::string row_of(const std::string& name, std::size_t depth) {
  if (depth == 0) return name;
  std::size_t end = name.find('.');
  if (end == std::string::npos || depth == 1) return name.substr(0, end);  // a bare "*" would say nothing
  while (--depth > 0 && end != std::string::npos) end = name.find('.', end + 1);
  return family_of(name.substr(0, end));
}

// The most FLOPs first, and then the most parameters. A module that is alone in its family keeps its name.
std::vector<ModuleRecord> families(const std::vector<ModuleRecord>& modules, std::size_t depth) {
  std::map<std::string, std::size_t> places;
  std::vector<ModuleRecord> folded;
  for (const ModuleRecord& module : modules) {
    const auto [place, first] = places.try_emplace(row_of(module.name, depth), folded.size());
    if (first) folded.emplace_back();
    folded[place->second].name = first ? module.name : place->first;
    add(folded[place->second], module);
  }
  std::ranges::stable_sort(folded, std::greater(), [](const ModuleRecord& module) {
    return std::pair(std::fmax(module.forward + module.backward, 0), module.parameters);  // fmax: NaN has no order
  });
  return folded;
}

// Whether those that do not fit in the rows have at most a twentieth of the FLOPs.
bool nearly_fit(const std::vector<ModuleRecord>& sorted, std::size_t rows) {
  WideCount all = 0;
  WideCount rest = 0;
  for (std::size_t i = 0; i < sorted.size(); ++i) {
    all += sorted[i].forward + sorted[i].backward;
    if (i + 1 >= rows) rest += sorted[i].forward + sorted[i].backward;
  }
  return sorted.size() <= rows || rest <= all / 20;
}

}  // namespace

std::int64_t saturating_sum(std::int64_t a, std::int64_t b) {
  using Limits = std::numeric_limits<std::int64_t>;
  std::int64_t sum = 0;
  if (!__builtin_add_overflow(a, b, &sum)) return sum;
  return b > 0 ? Limits::max() : Limits::min();
}

void extend(StepRecord& steps, const StepRecord& later) {
  if (later.loss) steps.loss = mean(steps.loss.value_or(*later.loss), *later.loss, loss_weight(steps, later));
  for (const auto& [name, value] : later.metrics) {
    double& so_far = steps.metrics.try_emplace(name, value).first->second;
    so_far = mean(so_far, value, weight(steps.steps, later.steps));
  }
  if (weight(steps.seconds, later.seconds) > weight(steps.steps, later.steps)) {  // the later steps were slower
    steps.slowest_rank = later.slowest_rank;
    steps.busiest_rank = later.busiest_rank;
  }
  if (later.ranks) steps.ranks = std::min(*later.ranks, steps.ranks.value_or(*later.ranks));
  extend_throughput(steps, later);
  add(steps.steps, later.steps);
  steps.step = later.step;
  steps.ended = later.ended;
}

std::optional<double> samples_per_second(const Throughput& steps) {
  if (!steps.samples || steps.seconds == 0) return {};
  return static_cast<double>(*steps.samples) / steps.seconds;
}

std::vector<Share> shares_of(const TimeSplit& time) {
  std::vector<Share> shares = {{"compute", time.compute}};
  if (time.waiting) shares.push_back({"waiting", *time.waiting});
  for (const auto& [name, seconds] : time.phases) shares.push_back({name, seconds});
  double total = 0;
  for (const Share& share : shares) total += share.fraction;
  if (!std::isfinite(total) || total <= 0) return {};
  for (Share& share : shares) share.fraction /= total;
  return shares;
}

std::vector<ModuleRecord> largest_modules(const std::vector<ModuleRecord>& modules, std::size_t rows) {
  constexpr std::size_t kDeepest = 12;
  constexpr std::size_t kFewestRows = 3;
  std::vector<ModuleRecord> folded = families(modules, kDeepest);
  if (folded.size() < kFewestRows) folded = families(modules, 0);  // the layers of one or two Sequentials
  for (std::size_t depth = kDeepest - 1; depth > 0 && !nearly_fit(folded, rows); --depth) {
    std::vector<ModuleRecord> coarser = families(folded, depth);
    if (coarser.size() < kFewestRows) break;
    folded = std::move(coarser);
  }
  if (folded.size() <= rows) return folded;
  ModuleRecord rest{.name = fmt::format("({} more)", folded.size() - rows + 1)};
  for (; folded.size() >= rows; folded.pop_back()) add(rest, folded.back());
  folded.push_back(rest);
  return folded;
}

}  // namespace apex_hooks
