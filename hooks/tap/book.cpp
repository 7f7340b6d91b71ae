#include "hooks/tap/book.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <utility>

#include "hooks/tap/audience.h"

namespace apex_hooks::tap {
namespace {

template <class Count>
BasicFlops<Count> flops_of(const Columns<Count>& columns) {
  return {columns[kForward],   columns[kBackward], columns[kRecompute],
          columns[kDuplicate], columns[kMasked],   columns[kNoGrad]};
}

// Backward takes back the `no_grad` of a custom Function's forward. That may have been booked under another weight or
// arithmetic, or in an earlier reading, which can no longer be corrected.
template <class Rows, class NoGradOf>
void net_no_grad(Rows& rows, NoGradOf no_grad_of) {
  std::remove_reference_t<decltype(no_grad_of(rows[0]))> debt = 0;
  for (auto& row : rows) {
    if (no_grad_of(row) < 0) debt -= std::exchange(no_grad_of(row), 0);
  }
  if (debt == 0) return;
  for (auto& row : rows) {
    const auto paid = std::min(debt, no_grad_of(row));
    no_grad_of(row) -= paid;
    debt -= paid;
  }
}

}  // namespace

Book::~Book() {
  for (Ledger* ledger = first_ledger(); ledger != nullptr;) delete std::exchange(ledger, ledger->next_);
}

[[gnu::hot]] Tally Book::take() {
  Tally tally = {};
  for (Ledger* ledger = first_ledger(); ledger != nullptr; ledger = ledger->next_) {
    for (std::uint32_t used = ledger->arithmetics_used_.get(); used != 0; used &= used - 1) {
      const auto arithmetic = static_cast<Arithmetic>(std::countr_zero(used));
      Columns<std::int64_t> fresh = {};
      for (std::size_t column = kForward; column <= kMasked; ++column) {
        const std::uint64_t total = ledger->totals_[arithmetic][column].get();
        fresh[column] = static_cast<std::int64_t>(total - std::exchange(ledger->taken_[arithmetic][column], total));
      }
      tally[arithmetic] += flops_of(fresh);
    }
  }
  std::int64_t no_grad = 0;
  for (const Flops& flops : tally) no_grad += flops.no_grad;
  no_grad_withdrawn_ = std::max<std::int64_t>(-no_grad, 0);
  net_no_grad(tally, [](Flops& flops) -> std::int64_t& { return flops.no_grad; });
  return tally;
}

std::vector<WeightWork> Book::by_weight() const {
  std::map<std::string, Columns<WideCount>> sums;
  const auto add = [&](const std::string& name, const Account& account) {
    Columns<WideCount>& sum = sums[name];
    for (std::size_t column = 0; column < kColumns; ++column) {
      sum[column] += account.sum_before(standing_.step.get(), static_cast<Column>(column));
    }
  };
  {
    const auto lock = lock_shared_state();
    for (const Ledger* ledger = first_ledger(); ledger != nullptr; ledger = ledger->next_) {
      add("", ledger->unnamed_);
      for (const auto& [name, account] : ledger->accounts_) add(*name, *account);
    }
  }

  std::vector<WeightWork> work;
  for (const auto& [name, sum] : sums) {
    if (sum == Columns<WideCount>{}) continue;
    work.push_back(
        {name, flops_of(sum), sum[kAttention], sum[kAttentionBackward], static_cast<std::int64_t>(sum[kRows])});
  }
  net_no_grad(work, [](WeightWork& weight) -> WideCount& { return weight.flops.no_grad; });
  return work;
}

std::map<std::string, std::int64_t> Book::uncounted() const {
  std::map<std::string, std::int64_t> calls;
  const auto lock = lock_shared_state();
  for (const Ledger* ledger = first_ledger(); ledger != nullptr; ledger = ledger->next_) {
    for (const auto& [op, counter] : ledger->uncounted_) calls[*op] += counter.get();
  }
  return calls;
}

std::int64_t Book::unread_masks() const {
  std::int64_t calls = 0;
  for (const Ledger* ledger = first_ledger(); ledger != nullptr; ledger = ledger->next_) {
    calls += ledger->unread_masks_.get();
  }
  return calls;
}

std::uint64_t Book::activity() const {
  std::uint64_t sum = 0;
  for (const auto& [op, calls] : uncounted()) sum += calls;
  for (const Ledger* ledger = first_ledger(); ledger != nullptr; ledger = ledger->next_) {
    for (const auto& total : ledger->totals_ | std::views::join) sum += total.get();
  }
  return sum;
}

Name Book::last_weight() const {
  const auto lock = lock_shared_state();  // names were written under it
  Name last = nullptr;
  std::uint64_t latest = 0;
  for (const Ledger* ledger = first_ledger(); ledger != nullptr; ledger = ledger->next_) {
    const std::uint64_t time = ledger->last_account_time_.get();
    if (last != nullptr && time <= latest) continue;
    const Account* const last_account = ledger->last_account_.get();
    for (const auto& [name, account] : ledger->accounts_) {
      if (account == last_account) last = name;
    }
    latest = time;
  }
  return last;
}

void Book::bind(Binding binding) {
  for (auto& [name, listing] : names_) listing = {};
  weights_.clear();
  for (Binding::Weight& weight : binding.weights) {
    auto& [name, listing] = *names_.try_emplace(std::move(weight.name)).first;
    listing = {.bound = true, .replicated = weight.replicated};
    if (weight.id != kNoWeight) weights_.try_emplace(weight.id, Identity{&name, weight.replicated});
  }
  replicated_ = std::move(binding.replicated);
  second_copy_ = binding.second_copy;
  bound_ = true;
}

bool Book::has_weight(const std::string& name) const {
  const auto listed = names_.find(name);
  return listed != names_.end() && listed->second.bound;
}

Book::Identity Book::identify(WeightId weight) {
  if (const auto bound = weights_.find(weight); bound != weights_.end()) return bound->second;

  const Name marked = audience().marked_name(weight);
  if (marked == nullptr || !bound_) return {};
  const auto& [name, listing] = *names_.try_emplace(*marked).first;
  if (listing.bound) return {&name, listing.replicated};
  // A name that nobody has bound is a part of a flat buffer; one that another book has is another model's.
  if (audience().has_weight(name)) return {};
  return {&name, second_copy_ && replicated_ && replicated_(name)};
}

Ledger& Book::hold_ledger() {
  Ledger* const first = first_ledger();
  for (Ledger* ledger = first; ledger != nullptr; ledger = ledger->next_) {
    if (!std::exchange(ledger->held_, true)) return *ledger;
  }
  standing_.several_ledgers.set(first != nullptr);
  auto* const ledger = new Ledger(*this, standing_, first);
  ledgers_.store(ledger, std::memory_order_release);
  return *ledger;
}

}  // namespace apex_hooks::tap
