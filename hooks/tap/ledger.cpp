#include "hooks/tap/ledger.h"

#include <c10/util/ApproximateClock.h>

#include "hooks/tap/book.h"

namespace apex_hooks::tap {
namespace {

static_assert(kForward == static_cast<int>(Phase::forward) && kBackward == static_cast<int>(Phase::backward) &&
              kRecompute == static_cast<int>(Phase::recompute));

template <class Count>
void post(Columns<Published<Count>>& columns, const Entry& entry, Column column) {
  columns[column].add(static_cast<Count>(entry.flops));
  if (column == kDuplicate) return;
  if (entry.no_grad != 0) columns[kNoGrad].add(static_cast<Count>(entry.no_grad));
  if (entry.masked != 0 && column != kRecompute) columns[kMasked].add(static_cast<Count>(entry.masked));
}

}  // namespace

// A step pushes all of this out of the cache, and misses are most of the tap's cost. Weights come in the same order in
// every step, so the next one's memory is fetched while the job runs the operators in between.
const Ledger::Route& Ledger::route_to(WeightId weight, Phase phase) {
  if (route_ == nullptr) route_ = &open_route(weight);
  if (route_->weight == weight) return *route_;

  const std::size_t direction = phase == Phase::backward ? 1 : 0;
  Route::Successor& expected = route_->successors[direction];
  if (expected.route == nullptr || expected.route->weight != weight) {
    Route& route = open_route(weight);
    expected = {&route, route.account};
  }
  route_ = expected.route;
  if (const auto& [route, account] = route_->successors[direction]; route != nullptr) {
    __builtin_prefetch(route);
    __builtin_prefetch(&route->successors.back());
    const auto* const bytes = reinterpret_cast<const char*>(account);
    for (std::size_t at = 0; at < offsetof(Account, overflow); at += kCacheLine) __builtin_prefetch(bytes + at, 1);
  }
  return *route_;
}

void Ledger::add(const Entry& entry) {
  const Route& route = route_to(entry.owner.weight, entry.phase);
  const bool duplicate = entry.owner.classing == Classing::by_weight
                             ? route.duplicate
                             : route.second_copy && entry.owner.classing == Classing::replicated;
  const Column column = duplicate ? kDuplicate : static_cast<Column>(entry.phase);

  post(totals_[entry.arithmetic], entry, column);
  arithmetics_used_.set(arithmetics_used_.get() | 1U << static_cast<unsigned>(entry.arithmetic));
  activity_.add(1);
  if (entry.unread_masks != 0) unread_masks_.add(entry.unread_masks);

  Account& account = entry.owner.relation == Relation::follower ? unnamed_ : *route.account;
  if (account.name != nullptr) {
    last_weight_.set(account.name);
    // The clock orders threads without a line of memory that they all write. One thread needs no order.
    if (book_.has_several_ledgers()) last_weight_time_.set(static_cast<std::uint64_t>(c10::getApproximateTime()));
  }

  if (book_.paused()) return;
  if (const std::uint64_t step = book_.step(); account.step.get() != step) close(account, step);
  post(account.open, entry, column);
  if (entry.phase == Phase::forward) account.open[kRows].add(entry.rows);
  if (entry.owner.relation != Relation::attention) return;
  if (column == kForward) account.open[kAttention].add(entry.flops);
  if (column == kBackward) account.open[kAttentionBackward].add(entry.flops);
}

void Ledger::add_uncounted(Name op, std::int64_t calls) {
  auto counter = uncounted_.find(op);
  if (counter == uncounted_.end()) {
    const auto lock = lock_shared_state();
    counter = uncounted_.try_emplace(op).first;
  }
  counter->second.add(calls);
  activity_.add(1);
}

Ledger::Route& Ledger::open_route(WeightId weight) {
  if (const auto known = routes_.find(weight); known != routes_.end()) return known->second;
  const auto lock = lock_shared_state();
  const auto [name, replicated] = book_.identify(weight);
  Account& account = name != nullptr ? accounts_[name] : unnamed_;
  account.name = name;
  const bool second_copy = book_.second_copy();
  return routes_[weight] = {&account, weight, second_copy && replicated, second_copy};
}

void Ledger::close(Account& account, std::uint64_t step) {
#pragma GCC unroll 9
  for (std::size_t column = 0; column < kColumns; ++column) {
    const std::int64_t open = account.open[column].get();
    if (open == 0) continue;
    std::int64_t sum = 0;
    if (__builtin_add_overflow(account.closed[column].get(), open, &sum)) [[unlikely]] {
      const auto lock = lock_shared_state();
      account.overflow[column] += static_cast<WideCount>(account.closed[column].get());
      sum = open;
    }
    account.closed[column].set(sum);
    account.open[column].set(0);
  }
  account.step.set(step);
}

}  // namespace apex_hooks::tap
