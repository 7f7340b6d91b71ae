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

void Ledger::add(const Entry& entry) {
  if (route_.weight != entry.owner.weight || route_.account == nullptr) {
    const auto known = routes_.find(entry.owner.weight);
    route_ = known != routes_.end() ? known->second : open_route(entry.owner.weight);
  }
  const bool duplicate = entry.owner.classing == Classing::by_weight
                             ? route_.duplicate
                             : route_.second_copy && entry.owner.classing == Classing::replicated;
  const Column column = duplicate ? kDuplicate : static_cast<Column>(entry.phase);

  post(totals_[entry.arithmetic], entry, column);
  arithmetics_used_.set(arithmetics_used_.get() | 1U << static_cast<unsigned>(entry.arithmetic));
  activity_.add(1);
  if (entry.unread_masks != 0) unread_masks_.add(entry.unread_masks);

  Account& account = entry.owner.relation == Relation::follower ? unnamed_ : *route_.account;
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

Ledger::Route Ledger::open_route(WeightId weight) {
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
