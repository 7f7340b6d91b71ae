#include "hooks/step/step_clock.h"

#include <algorithm>
#include <utility>

namespace apex_hooks {

StepClock::StepClock(std::unique_ptr<Device> device, std::function<double()> blocked_seconds)
    : blocked_seconds_(std::move(blocked_seconds)), blocked_so_far_(blocked_seconds_ ? blocked_seconds_() : 0) {
  move_to(std::move(device));
}

void StepClock::move_to(std::unique_ptr<Device> device) {
  device_ = std::move(device);
  is_host_clock_ = !device_->identity().is_accelerator;
  device_->start();
}

StepClock::Label StepClock::label(Kind kind, std::string_view name) {
  const auto found = std::ranges::find_if(labels_, [&](const Named& it) { return it.kind == kind && it.name == name; });
  const auto index = static_cast<Label>(found - labels_.begin());
  if (found == labels_.end()) labels_.push_back({kind, std::string(name)});
  return index;
}

void StepClock::open(Label label) {
  open_.push_back(label);
  choose_current();
}

void StepClock::close(Label label) {
  const auto last = std::ranges::find(open_.rbegin(), open_.rend(), label);
  if (last != open_.rend()) open_.erase(std::next(last).base());
  choose_current();
}

void StepClock::choose_current() {
  Label chosen = 0;
  for (const Label label : open_) chosen = kind_of(label) >= kind_of(chosen) ? label : chosen;
  if (chosen == current_) return;
  mark(false);
  current_ = chosen;
}

[[gnu::hot]] bool StepClock::mark(bool ends_step) {
  // An accelerator may compute while its host is blocked, so there only declared waits count.
  const double blocked = blocked_seconds_ && is_host_clock_ ? blocked_seconds_() : blocked_so_far_;
  const bool is_timed = device_->mark();
  marks_.push_back({current_, blocked - std::exchange(blocked_so_far_, blocked), ends_step, is_timed});
  return is_timed;
}

std::optional<StepTimes> StepClock::poll() {
  while (!marks_.empty()) {
    const Stretch stretch = marks_.front();
    const std::optional<double> seconds = stretch.is_timed ? device_->read_mark() : 0.0;
    if (!seconds) break;
    marks_.pop_front();
    book(stretch, *seconds);
    if (stretch.ends_step) return std::exchange(step_, {});
  }
  return std::nullopt;
}

void StepClock::book(const Stretch& stretch, double seconds) {
  // Marks on different streams can be reached out of order. The step takes the signed sum, which stays right.
  const double forward = std::max(seconds, 0.0);
  const auto& [kind, name] = labels_[stretch.label];
  if (kind == Kind::pause) {
    pauses_[name] += forward;
    return;
  }
  const double waiting = kind == Kind::waiting ? forward : std::min(stretch.blocked, forward);
  step_.seconds += seconds;
  step_.waiting += waiting;
  if (kind == Kind::phase) step_.phases[name] += forward - waiting;
}

}  // namespace apex_hooks
