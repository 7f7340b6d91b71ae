// One thread's counts for one meter.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <unordered_map>

#include "hooks/tap/entry.h"
#include "hooks/tap/sharing.h"

namespace apex_hooks::tap {

class Book;

enum Column : std::uint8_t {
  kForward,
  kBackward,
  kRecompute,
  kDuplicate,
  kMasked,
  kNoGrad,
  kAttention,
  kAttentionBackward,
  kRows,
  kColumns
};

template <class Count>
using Columns = std::array<Count, kColumns>;

/// A weight's name as a book keeps it. Its address stands for it.
using Name = const std::string*;

/// Written by one thread at a time; when that exits, the next new thread carries on in it.
class alignas(kCacheLine) Ledger {
 public:
  Ledger(Book& book, Ledger* next) : book_(book), next_(next) {}

  // For the thread that holds it.
  void add(const Entry& entry);
  void add_uncounted(Name op, std::int64_t calls);
  void forget_routes() {
    routes_.clear();
    route_ = nullptr;
  }

 private:
  friend class Book;

  // The work under one name. The writer moves `open` into `closed` when it first meets a later step, so closing a step
  // visits no account.
  struct alignas(kCacheLine) Account {
    Name name = nullptr;
    Published<std::uint64_t> step;
    Columns<Published<std::int64_t>> open;
    Columns<Published<std::int64_t>> closed;
    Columns<WideCount> overflow = {};  // under the lock
  };

  struct Route {
    Account* account = nullptr;
    WeightId weight = kNoWeight;
    bool duplicate = false;    // by its weight
    bool second_copy = false;  // of whatever is replicated

    // What came next the last time, in forward and in backward.
    struct Successor {
      Route* route = nullptr;
      const Account* account = nullptr;
    };
    std::array<Successor, 2> successors = {};
  };

  const Route& route_to(WeightId weight, Phase phase);
  [[gnu::noinline]] Route& open_route(WeightId weight);
  static void close(Account& account, std::uint64_t step);

  Book& book_;
  Ledger* const next_;
  std::unordered_map<WeightId, Route> routes_;
  Route* route_ = nullptr;  // the last one taken
  Account unnamed_;

  Published<std::uint64_t> activity_;
  Published<std::int64_t> unread_masks_;
  Published<Name> last_weight_;
  Published<std::uint64_t> last_weight_time_;
  Published<std::uint32_t> arithmetics_used_;                     // a bit for each
  PerArithmetic<Columns<Published<std::uint64_t>>> totals_ = {};  // these wrap; the reader takes differences

  // Their shapes change under the lock only.
  std::unordered_map<Name, Account> accounts_;
  std::unordered_map<Name, Published<std::int64_t>> uncounted_;
  bool held_ = true;

  // What the meter has taken so far.
  alignas(kCacheLine) PerArithmetic<Columns<std::uint64_t>> taken_ = {};
};

}  // namespace apex_hooks::tap
