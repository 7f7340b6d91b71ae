// One thread's counts for one meter.
#pragma once

#include <array>
#include <cstdint>
#include <memory_resource>
#include <string>
#include <unordered_map>

#include <c10/util/ApproximateClock.h>
#include <c10/util/flat_hash_map.h>

#include "hooks/tap/entry.h"
#include "hooks/tap/sharing.h"

namespace apex_hooks::tap {

class Book;

enum Column : std::uint8_t {
  kRows,
  kForward,
  kBackward,
  kRecompute,
  kDuplicate,
  kNoGrad,
  kMasked,
  kAttention,
  kAttentionBackward,
  kColumns
};

template <class Count>
using Columns = std::array<Count, kColumns>;

/// A weight's name as a book keeps it. Its address stands for it.
using Name = const std::string*;

/// Sums over finished steps. Their writer closes a step when it first meets a later one, so ending a step visits none.
class Account {
 public:
  void add(std::uint32_t step, Column column, std::int64_t amount) {
    Line& line = lines_[column / kColumnsALine];
    if (line.step.get() != step) [[unlikely]] {
      line.turn_to(step);
    }
    line.open[column % kColumnsALine].add(amount);
  }

  WideCount sum_before(std::uint32_t step, Column column) const;

 private:
  static constexpr std::size_t kColumnsALine = 3;

  // Training pushes the accounts out of the cache in every step, and most weights need only their first line.
  struct alignas(kCacheLine) Line {
    Published<std::uint32_t> step;
    std::array<Published<std::int32_t>, kColumnsALine> wraps;
    std::array<Published<std::int64_t>, kColumnsALine> open;
    std::array<Published<std::int64_t>, kColumnsALine> closed;

    void turn_to(std::uint32_t later_step);
  };
  static_assert(sizeof(Line) == kCacheLine);

  std::array<Line, kColumns / kColumnsALine> lines_;
};

/// What a book tells all of its ledgers.
struct Standing {
  Published<std::uint32_t> step;
  Published<bool> paused;
  Published<bool> several_ledgers;
};

/// Written by one thread at a time; when that exits, the next new thread carries on in it.
class alignas(kCacheLine) Ledger {
 public:
  Ledger(Book& book, const Standing& standing, Ledger* next) : standing_(standing), book_(book), next_(next) {}

  // For the thread that holds it.
  void add(const Entry& entry);
  void add_uncounted(Name op, std::int64_t calls);
  void forget_routes() { routes_.clear(); }

 private:
  friend class Book;

  struct Route {
    Account* account = nullptr;
    bool duplicate = false;    // by its weight
    bool second_copy = false;  // of whatever is replicated
  };

  static constexpr std::size_t kFirstAccounts = 64;

  template <class Add>
  static void post(const Entry& entry, Column column, Add add);
  [[gnu::cold]] const Route& open_route(WeightId weight);

  const Standing& standing_;
  ska::flat_hash_map<WeightId, Route, ska::power_of_two_std_hash<WeightId>> routes_;
  Published<const Account*> last_account_;
  Published<std::uint64_t> last_account_time_;
  Published<std::uint32_t> arithmetics_used_;                     // a bit for each
  PerArithmetic<Columns<Published<std::uint64_t>>> totals_ = {};  // these wrap; the reader takes differences
  Published<std::int64_t> unread_masks_;
  Account unnamed_;

  Book& book_;
  Ledger* const next_;

  // Their shapes change under the lock only.
  std::unordered_map<Name, Account*> accounts_;
  std::pmr::monotonic_buffer_resource account_memory_{kFirstAccounts * sizeof(Account)};
  std::unordered_map<Name, Published<std::int64_t>> uncounted_;
  bool held_ = true;

  // What the meter has taken so far.
  alignas(kCacheLine) PerArithmetic<Columns<std::uint64_t>> taken_ = {};
};

template <class Add>
[[gnu::always_inline]] inline void Ledger::post(const Entry& entry, Column column, Add add) {
  add(column, entry.flops);
  if (column == kDuplicate) return;
  if (entry.no_grad != 0) add(kNoGrad, entry.no_grad);
  if (entry.masked != 0 && column != kRecompute) add(kMasked, entry.masked);
}

inline void Ledger::add(const Entry& entry) {
  static_assert(kBackward == kForward + static_cast<int>(Phase::backward) &&
                kRecompute == kForward + static_cast<int>(Phase::recompute));
  const auto known = routes_.find(entry.owner.weight);
  const Route& route = known != routes_.end() ? known->second : open_route(entry.owner.weight);
  auto column = static_cast<Column>(kForward + static_cast<int>(entry.phase));
  if (route.second_copy) [[unlikely]] {
    const Classing classing = entry.owner.classing;
    if (classing == Classing::by_weight ? route.duplicate : classing == Classing::replicated) column = kDuplicate;
  }

  auto& totals = totals_[entry.arithmetic];
  post(entry, column, [&](Column to, std::int64_t amount) { totals[to].add(static_cast<std::uint64_t>(amount)); });
  arithmetics_used_.set(arithmetics_used_.get() | 1U << static_cast<unsigned>(entry.arithmetic));
  if (entry.unread_masks != 0) [[unlikely]] {
    unread_masks_.add(entry.unread_masks);
  }

  Account* const account = entry.owner.relation == Relation::follower ? &unnamed_ : route.account;
  if (account != &unnamed_) [[likely]] {
    __builtin_prefetch(account + (entry.phase == Phase::backward ? -1 : 1), 1);  // they lie in the order of forward
    last_account_.set(account);
    // The clock orders threads without a line of memory that they all write. One thread needs no order.
    if (standing_.several_ledgers.get()) [[unlikely]] {
      last_account_time_.set(static_cast<std::uint64_t>(c10::getApproximateTime()));
    }
  }

  if (standing_.paused.get()) [[unlikely]] {
    return;
  }
  const auto add = [&, step = standing_.step.get()](Column to, std::int64_t amount) { account->add(step, to, amount); };
  post(entry, column, add);
  if (entry.phase == Phase::forward) add(kRows, entry.rows);
  if (entry.owner.relation == Relation::attention && (column == kForward || column == kBackward)) [[unlikely]] {
    add(column == kForward ? kAttention : kAttentionBackward, entry.flops);
  }
}

}  // namespace apex_hooks::tap
