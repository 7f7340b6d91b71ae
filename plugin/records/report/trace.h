// One figure over a run's steps, in constant memory. However long the run, its highest and lowest values are kept.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace apex_hooks::report {

class Trace {
 public:
  static constexpr std::size_t kMostPoints = 512;

  /// Consecutive values, merged.
  struct Point {
    std::int64_t first_step = 0;
    std::int64_t last_step = 0;
    double least = 0;
    double most = 0;
    double mean = 0;
    double weight = 0;
  };

  /// What is unknown or not finite is left out.
  void add(std::int64_t step, std::optional<double> value, double weight);

  const std::vector<Point>& points() const { return points_; }

  /// With at most `points` points, which must be at least 1.
  Trace coarsened(std::size_t points) const;

 private:
  void halve();

  std::vector<Point> points_;
  std::int64_t values_ = 0;
  std::int64_t values_per_point_ = 1;
};

}  // namespace apex_hooks::report
