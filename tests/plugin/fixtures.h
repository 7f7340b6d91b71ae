// What the tests of a whole session share: a device whose clock they move, and a record of what it logs.
#pragma once

#include <deque>
#include <mutex>

#include <gmock/gmock.h>
#include <torch/torch.h>

#include "plugin/session.h"

namespace apex_hooks::testing {

/// Work is queued by the host and done later, as on a GPU.
struct FakeTimeline {
  double queued = 0;  // when the device will have done all that it was given
  double done = 1e300;
  bool capturing = false;
};

class FakeDevice final : public Device {
 public:
  FakeDevice(std::string name, FakeTimeline& timeline) : name_(std::move(name)), timeline_(timeline) {}

  DeviceIdentity identity() const override { return {.name = name_, .is_accelerator = true, .uuids = {"A"}}; }
  void start() override { last_ = timeline_.queued; }
  bool mark() override {
    if (!timeline_.capturing) marks_.push_back(timeline_.queued);
    return !timeline_.capturing;
  }
  std::optional<double> read_mark() override {
    if (marks_.front() > timeline_.done) return std::nullopt;
    const double seconds = marks_.front() - std::exchange(last_, marks_.front());
    marks_.pop_front();
    return seconds;
  }

 private:
  std::string name_;
  FakeTimeline& timeline_;
  std::deque<double> marks_;
  double last_ = 0;
};

/// Keeps every record of a job.
class Recording {
 public:
  Options options() {
    return {.enabled = true, .log = "/dev/null", .quiet = true, .callbacks = {[this](const Record& record) {
                                                                  const std::scoped_lock lock(mutex_);
                                                                  records_.push_back(record);
                                                                }}};
  }

  template <class Kind>
  std::vector<Kind> all() {
    const std::scoped_lock lock(mutex_);
    std::vector<Kind> found;
    for (const Record& record : records_) {
      if (const auto* kind = std::get_if<Kind>(&record)) found.push_back(*kind);
    }
    return found;
  }

 private:
  std::mutex mutex_;
  std::vector<Record> records_;
};

/// Runs a matmul of 2*m*k*n FLOPs, on shapes alone.
inline void multiply(std::int64_t m, std::int64_t k, std::int64_t n, at::ScalarType type = at::kFloat) {
  const auto options = at::TensorOptions(at::kMeta).dtype(type);
  at::mm(at::empty({m, k}, options), at::empty({k, n}, options));
}

}  // namespace apex_hooks::testing
