#include "hooks/tap/ledger.h"

#include <cmath>

#include "hooks/tap/book.h"

namespace apex_hooks::tap {

WideCount Account::sum_before(std::uint32_t step, Column column) const {
  const Line& line = lines_[column / kColumnsALine];
  const std::size_t i = column % kColumnsALine;
  return std::ldexp(static_cast<WideCount>(line.wraps[i].get()), 64) + line.closed[i].get() +
         (line.step.get() != step ? line.open[i].get() : 0);
}

[[gnu::hot]] void Account::Line::turn_to(std::uint32_t later_step) {
#pragma GCC unroll 3
  for (std::size_t i = 0; i < kColumnsALine; ++i) {
    const std::int64_t finished = open[i].get();
    std::int64_t sum = 0;
    if (__builtin_add_overflow(closed[i].get(), finished, &sum)) [[unlikely]] {
      wraps[i].add(finished > 0 ? 1 : -1);
    }
    closed[i].set(sum);
    open[i].set(0);
  }
  step.set(later_step);
}

void Ledger::add_uncounted(Name op, std::int64_t calls) {
  auto counter = uncounted_.find(op);
  if (counter == uncounted_.end()) {
    const auto lock = lock_shared_state();
    counter = uncounted_.try_emplace(op).first;
  }
  counter->second.add(calls);
}

const Ledger::Route& Ledger::open_route(WeightId weight) {
  const auto lock = lock_shared_state();
  const auto [name, replicated] = book_.identify(weight);
  if (name != nullptr && !accounts_.contains(name)) {
    accounts_.emplace(name, std::pmr::polymorphic_allocator<>(&account_memory_).new_object<Account>());
  }
  return routes_[weight] = {name != nullptr ? accounts_[name] : &unnamed_, replicated, book_.second_copy()};
}

}  // namespace apex_hooks::tap
