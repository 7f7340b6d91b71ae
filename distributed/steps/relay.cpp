#include "distributed/steps/relay.h"

#include <algorithm>
#include <limits>

#include "common/clock.h"
#include "distributed/steps/parcel.h"

namespace apex_hooks {
namespace {

constexpr int kMostInFlight = 4;

}  // namespace

Relay::Relay(Group& group, Deliver deliver, int fan_out, std::size_t backlog_limit)
    : group_(group),
      deliver_(std::move(deliver)),
      tree_(group.rank(), group.size(), fan_out),
      own_(&sources_.emplace(group.rank(), Source{Backlog(backlog_limit)}).first->second) {
  for (const int child : tree_.children) sources_.emplace(child, Source{Backlog(backlog_limit)});
}

void Relay::add(Sample&& sample) {
  ++added_;
  tree_.is_root() && tree_.children.empty() ? deliver_(sample) : own_->backlog.push(std::move(sample));
}

void Relay::exchange() {
  added_ = 0;
  receive();
  pass_on();
}

Farewell Relay::finish(Farewell own, double patience) {
  own_->finished = true;
  const auto all_finished = [&] {
    return std::ranges::all_of(sources_, [](const auto& source) { return source.second.finished; });
  };
  const auto heard = [&] {
    const bool any = receive();
    pass_on();
    return any;
  };
  while (!all_finished() && group_.await(now() + patience, heard)) {
  }
  Parcel last = close(std::move(own));
  if (!tree_.is_root()) {
    group_.send(Channel::steps, tree_.parent, to_bytes(last));
    // A long message moves only while its sender polls. Not for long, though: the parent may be waiting for this rank.
    group_.await(now() + std::min(patience, 2.0), [&] { return group_.in_flight(Channel::steps) == 0; });
  }
  return std::move(*last.farewell);
}

Farewell Relay::finish_alone(Farewell own) { return *close(std::move(own)).farewell; }

bool Relay::receive() {
  if (tree_.children.empty()) return false;
  bool any = false;
  while (auto message = group_.receive(Channel::steps)) {
    any = true;
    Parcel parcel = parcel_from(std::move(message->bytes));
    Source& source = sources_.at(message->source);
    for (Sample& sample : parcel.samples) source.backlog.push(std::move(sample));
    if (!parcel.farewell) continue;
    source.finished = true;
    if (farewells_) {
      farewells_->join(*parcel.farewell);
    } else {
      farewells_ = std::move(parcel.farewell);
    }
  }
  return any;
}

// The first step at which a sample ends in every source. None until each unfinished source has come that far.
std::optional<std::int64_t> Relay::next_boundary() const {
  constexpr auto kNone = std::numeric_limits<std::int64_t>::min();
  std::int64_t boundary = kNone;
  for (bool moved = true; moved;) {
    moved = false;
    for (const auto& [rank, source] : sources_) {
      if (source.backlog.empty() || source.backlog.last_step() < boundary) {
        if (!source.finished) return std::nullopt;
      } else if (const std::int64_t end = source.backlog.end_of(boundary); end > boundary) {
        boundary = end;
        moved = true;
      }
    }
  }
  return boundary == kNone ? std::nullopt : std::optional(boundary);
}

// Delivers the complete samples on rank 0, and elsewhere returns them.
Parcel Relay::merge_complete() {
  Parcel parcel;
  if (!tree_.is_root()) parcel.samples.reserve(own_->backlog.size());
  while (const auto boundary = next_boundary()) {
    std::optional<Sample> merged;
    for (auto& [rank, source] : sources_) {
      if (source.backlog.empty()) continue;
      Sample& part = source.backlog.gather_through(*boundary);
      if (merged) {
        merged->join(part);
      } else {
        merged = std::move(part);
      }
      source.backlog.pop();
    }
    tree_.is_root() ? deliver_(*merged) : parcel.samples.push_back(std::move(*merged));
  }
  return parcel;
}

void Relay::pass_on() {
  if (!tree_.is_root() && (!next_boundary() || group_.in_flight(Channel::steps) >= kMostInFlight)) return;
  const Parcel parcel = merge_complete();
  if (!tree_.is_root()) group_.send(Channel::steps, tree_.parent, to_bytes(parcel));
}

Parcel Relay::close(Farewell own) {
  for (auto& [rank, source] : sources_) source.finished = true;
  Parcel parcel = merge_complete();
  if (farewells_) own.join(*farewells_);
  parcel.farewell = std::move(own);
  return parcel;
}

}  // namespace apex_hooks
