// Splits a device's time into steps, and each step by what the job said it was doing.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hooks/step/device.h"

namespace apex_hooks {

struct StepTimes {
  double seconds = 0;  // pauses left out
  double waiting = 0;
  std::map<std::string, double> phases = {};
};

class StepClock {
 public:
  /// Where several are open, the highest has the time; among equals, the one opened last.
  enum class Kind { compute, phase, waiting, pause };
  using Label = int;

  /// `blocked_seconds` is a running total of time that the host is known to have waited. It may be empty.
  StepClock(std::unique_ptr<Device> device, std::function<double()> blocked_seconds);

  Label label(Kind kind, std::string_view name);
  Kind kind_of(Label label) const { return labels_[label].kind; }
  const std::string& name_of(Label label) const { return labels_[label].name; }
  Label current() const { return current_; }

  void open(Label label);
  void close(Label label);

  /// False if the device could not be marked. The next mark then takes the time.
  bool end_step() { return mark(true); }

  /// The oldest ended step, once the device has finished it. Never waits.
  std::optional<StepTimes> poll();

  /// True when poll() has read every mark.
  bool is_drained() const { return marks_.empty(); }

  /// Only when drained.
  void move_to(std::unique_ptr<Device> device);

  const Device& device() const { return *device_; }
  const std::map<std::string, double>& pauses() const { return pauses_; }

 private:
  struct Named {
    Kind kind;
    std::string name;
  };
  // The stretch of time that a mark ends.
  struct Stretch {
    Label label;
    double blocked;
    bool ends_step;
    bool is_timed;  // if not, the next mark takes its time
  };

  void choose_current();
  bool mark(bool ends_step);
  void book(const Stretch& stretch, double seconds);

  std::unique_ptr<Device> device_;
  bool is_host_clock_ = true;
  std::function<double()> blocked_seconds_;
  double blocked_so_far_ = 0;
  std::vector<Named> labels_ = {{Kind::compute, ""}};
  std::vector<Label> open_;
  Label current_ = 0;
  std::deque<Stretch> marks_;
  StepTimes step_;
  std::map<std::string, double> pauses_;
};

}  // namespace apex_hooks
