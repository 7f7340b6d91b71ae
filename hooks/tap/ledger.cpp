#include "hooks/tap/ledger.h"

#include "hooks/tap/book.h"

namespace apex_hooks::tap {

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
  if (name != nullptr && !accounts_.contains(name)) {
    accounts_.emplace(name, std::pmr::polymorphic_allocator<>(&account_memory_).new_object<Account>(name));
  }
  return routes_[weight] = {name != nullptr ? accounts_[name] : &unnamed_, replicated, book_.second_copy()};
}

}  // namespace apex_hooks::tap
