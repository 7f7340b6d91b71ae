#include "plugin/records/report/chart.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "common/names.h"
#include "plugin/records/blocks.h"
#include "plugin/records/units.h"

namespace apex_hooks::report {
namespace {

constexpr double kWidth = 520;
constexpr double kHeight = 200;
constexpr double kLeft = 54;
constexpr double kRight = kWidth - 14;
constexpr double kTop = 12;
constexpr double kBottom = kHeight - 22;

// Shared among the runs, so that the page's size has a bound.
constexpr std::size_t kPointBudget = 3 * Trace::kMostPoints;
constexpr std::size_t kEventBudget = 100;

struct Range {
  double least = HUGE_VAL;
  double most = -HUGE_VAL;

  void include(double value) {
    least = std::min(least, value);
    most = std::max(most, value);
  }
};

struct Axis {
  Range range;  // of the logarithms, on such an axis
  double tick = 1;
  bool logarithmic = false;

  double share(double value) const {
    return ((logarithmic ? std::log10(value) : value) - range.least) / (range.most - range.least);
  }

  std::vector<double> ticks() const {
    std::vector<double> values;
    const auto last = std::llround(std::floor(range.most / tick + 1e-6));
    for (auto i = std::llround(std::ceil(range.least / tick - 1e-6)); i <= last; ++i) {
      const double value = static_cast<double>(i) * tick;
      values.push_back(logarithmic ? std::pow(10, value) : value);
    }
    return values;
  }
};

// 1, 2 or 5 times a power of ten, giving about five ticks.
double round_tick(Range range) {
  const double rough = (range.most - range.least) / 5;
  const double power = std::pow(10, std::floor(std::log10(rough)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= rough) return factor * power;
  }
  return 10 * power;
}

Axis step_axis(Range steps) {
  if (steps.least == steps.most) steps = {steps.least - 2, steps.most + 2};
  return {steps, std::max(round_tick(steps), 1.0)};
}

Axis value_axis(Range values, Chart::Unit unit) {
  // One spike must not flatten the rest of a loss or a step time.
  const bool may_spike = unit == Chart::Unit::number || unit == Chart::Unit::seconds;
  const bool logarithmic = may_spike && values.least > 1e-100 && values.most > 30 * values.least;
  if (logarithmic) {
    values = {std::log10(values.least), std::log10(values.most)};
  } else {
    const bool flat = values.most - values.least < 1e-2 * std::abs(values.most);
    if (flat || unit != Chart::Unit::number) values.include(0);
    if (values.most - values.least < 1e-100) values.include(1);
  }
  const double tick = std::max(round_tick(values), logarithmic ? 1.0 : 0.0);
  return {{std::floor(values.least / tick) * tick, std::ceil(values.most / tick) * tick}, tick, logarithmic};
}

std::string label(double value, Chart::Unit unit) {
  if (unit == Chart::Unit::fraction) return fmt::format("{:.3g}%", 100 * value);
  if (unit == Chart::Unit::seconds) return duration(value);
  return unit == Chart::Unit::rate && value >= 1 ? scaled(value) : fmt::format("{:.4g}", value);
}

class Plot {
 public:
  Plot(Range steps, Range values, Chart::Unit unit)
      : steps_(step_axis(steps)), values_(value_axis(values, unit)), unit_(unit) {}

  Html grid() const {
    Html out;
    for (const double value : values_.ticks()) {
      out += html(R"(<path class="grid" d="M{0} {2:.1f}H{1}"/><text class="y" x="{3}" y="{2:.1f}">{4}</text>)", kLeft,
                  kRight, y(value), kLeft - 7, label(value, unit_));
    }
    for (const double step : steps_.ticks()) {
      out +=
          html(R"(<text class="x" x="{:.1f}" y="{}">{}</text>)", x(step), kHeight - 5, with_commas(std::llround(step)));
    }
    return out;
  }

  Html series(const Trace& trace, const Run& run, std::size_t index) const {
    std::string mean;
    std::string band;
    std::string readings;  // for page.js
    for (const Trace::Point& point : trace.points()) {
      mean += corner(point, point.mean);
      band += corner(point, point.most);
      readings += fmt::format("{:.1f}|{}|{}|{}", x(point), point.first_step, point.last_step, label(point.mean, unit_));
      if (point.least < point.most)
        readings += fmt::format("|{}|{}", label(point.least, unit_), label(point.most, unit_));
      readings += ';';
    }
    for (const Trace::Point& point : std::views::reverse(trace.points())) band += corner(point, point.least);
    if (trace.points().size() == 1) mean += mean;  // a line of no length shows as a dot
    return html(R"(<g class="series {}" data-name="{}" data-readings="{}">)"
                R"(<polygon points="{}"/><polyline points="{}"/></g>)",
                colour_of(index), run.name, readings, band, mean);
  }

  Html mark(const EventRecord& event) const {
    const double at = std::clamp(x(static_cast<double>(event.step)), kLeft, kRight);
    return html(R"(<g class="event"><title>{}</title><path d="M{:.1f} {}V{}"/><circle cx="{:.1f}" cy="6" r="4"/></g>)",
                heading_of(event), at, kTop - 2, kBottom, at);
  }

 private:
  double x(double step) const { return std::lerp(kLeft, kRight, steps_.share(step)); }
  double x(const Trace::Point& point) const { return x(static_cast<double>(point.first_step + point.last_step) / 2); }
  double y(double value) const { return std::lerp(kBottom, kTop, values_.share(value)); }

  std::string corner(const Trace::Point& point, double value) const {
    return fmt::format("{:.1f},{:.1f} ", x(point), y(value));
  }

  Axis steps_;
  Axis values_;
  Chart::Unit unit_;
};

}  // namespace

std::string colour_of(std::size_t run) { return fmt::format("c{}", run % 6); }

Html draw(const Chart& chart, std::span<const Run> runs) {
  std::vector<Trace> traces;
  Range steps;
  Range values;
  for (const Run& run : runs) {
    const Trace* trace = chart.trace(run);
    traces.push_back(trace == nullptr ? Trace() : trace->coarsened(kPointBudget / runs.size()));
    for (const Trace::Point& point : traces.back().points()) {
      for (const std::int64_t step : {point.first_step, point.last_step}) steps.include(static_cast<double>(step));
      for (const double value : {point.least, point.most}) values.include(value);
    }
    // Every chart has the same steps, also where the loss stops being a number.
    if (run.first_step > run.last_step) continue;
    for (const std::int64_t step : {run.first_step, run.last_step}) steps.include(static_cast<double>(step));
  }
  if (values.least > values.most) return {};

  const Plot plot(steps, values, chart.unit);
  Html drawing = plot.grid();
  for (std::size_t i = 0; i < runs.size(); ++i) {
    if (!traces[i].points().empty()) drawing += plot.series(traces[i], runs[i], i);
    for (const EventRecord& event : runs[i].events | std::views::take(kEventBudget / runs.size())) {
      if (event.step > 0) drawing += plot.mark(event);
    }
  }
  return html(R"(<figure class="card"><h3>{0}</h3><svg viewBox="0 0 {1} {2}" role="img" aria-label="{0} by step">)"
              R"({3}<path class="cursor" d="M0 {4}V{5}"/></svg></figure>)",
              chart.title, kWidth, kHeight, drawing, kTop, kBottom);
}

}  // namespace apex_hooks::report
