#include "plugin/records/report/trace.h"

#include <algorithm>
#include <cmath>

namespace apex_hooks::report {
namespace {

constexpr double kHuge = 1e100;  // sums and differences of figures below it stay finite

void merge(Trace::Point& point, const Trace::Point& later) {
  point.last_step = later.last_step;
  point.least = std::min(point.least, later.least);
  point.most = std::max(point.most, later.most);
  point.weight += later.weight;
  point.mean = std::lerp(point.mean, later.mean, later.weight / point.weight);
}

}  // namespace

void Trace::add(std::int64_t step, std::optional<double> value, double weight) {
  if (!value || !std::isfinite(*value)) return;
  const double figure = std::clamp(*value, -kHuge, kHuge);
  const Point point{step, step, figure, figure, figure, weight > 0 ? std::min(weight, kHuge) : 1 / kHuge};
  if (values_++ % values_per_point_ != 0) return merge(points_.back(), point);
  if (points_.size() == kMostPoints) halve();
  points_.push_back(point);
}

Trace Trace::coarsened(std::size_t points) const {
  Trace coarse = *this;
  while (coarse.points_.size() > points) coarse.halve();
  return coarse;
}

void Trace::halve() {
  for (std::size_t i = 0; i < points_.size(); ++i) {
    if (i % 2 == 0) {
      points_[i / 2] = points_[i];
    } else {
      merge(points_[i / 2], points_[i]);
    }
  }
  points_.resize((points_.size() + 1) / 2);
  values_per_point_ *= 2;
}

}  // namespace apex_hooks::report
