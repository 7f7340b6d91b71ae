// Carries samples up the tree to rank 0, merging them on the way.
//
// Messages go point to point, because collectives, even non-blocking ones, hang when ranks take different numbers of
// steps and pile up behind a slow rank.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "distributed/group.h"
#include "distributed/steps/backlog.h"
#include "distributed/steps/parcel.h"
#include "distributed/tree.h"

namespace apex_hooks {

class Relay {
 public:
  /// Gets the whole job's samples on rank 0, in order.
  using Deliver = std::function<void(const Sample&)>;

  Relay(Group& group, Deliver deliver, int fan_out = kFanOut, std::size_t backlog_limit = Backlog::kLimit);

  /// This rank's next sample. It does not use the group. A rank that is on its own delivers it at once.
  void add(Sample&& sample);

  /// Nothing can be complete without this rank's own part, so until then exchange() is no use.
  bool has_news() const { return added_ > 0 || !own_->backlog.empty(); }

  /// Whether steps come so fast that exchange() should not wait for its time.
  bool is_piling_up() const { return added_ >= kMostBetweenExchanges; }

  /// Takes what has arrived and passes on what is complete. Never waits.
  void exchange();

  /// Waits for the ranks below to finish, giving up after `patience` seconds of silence, and passes on all that is
  /// left. Returns the farewells of this rank and those below it.
  Farewell finish(Farewell own, double patience);

  /// The same, without using the group at all. Only on rank 0 does anything come of it.
  Farewell finish_alone(Farewell own);

 private:
  static constexpr std::size_t kMostBetweenExchanges = 512;

  struct Source {
    Backlog backlog;
    bool finished = false;
  };

  bool receive();
  std::optional<std::int64_t> next_boundary() const;
  Parcel merge_complete();
  void pass_on();
  Parcel close(Farewell own);

  Group& group_;
  Deliver deliver_;
  Tree tree_;
  std::map<int, Source> sources_;      // this rank and its children
  std::optional<Farewell> farewells_;  // of the children
  Source* own_;
  std::size_t added_ = 0;  // since the last exchange
};

}  // namespace apex_hooks
