#include "hooks/tap/audience.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace apex_hooks::tap {

void Capture::add(const Entry& entry) {
  const auto [place, is_new] = places.try_emplace({entry.owner, entry.arithmetic, entry.phase}, entries.size());
  if (is_new) {
    entries.push_back(entry);
    return;
  }
  Entry& sum = entries[place->second];
  sum.flops += entry.flops;
  sum.masked += entry.masked;
  sum.no_grad += entry.no_grad;
  sum.rows += entry.rows;
  sum.unread_masks += entry.unread_masks;
}

void Audience::join(std::shared_ptr<Book> book) {
  books_.push_back(std::move(book));
  announce();
}

void Audience::leave(const Book& book) {
  std::erase_if(books_, [&](const auto& member) { return member.get() == &book; });
  announce();
}

void Audience::bind(Book& book, Book::Binding binding) {
  book.bind(std::move(binding));
  announce();
}

void Audience::add_watches(int count) {
  watches_ += count;
  announce();
}

void Audience::begin(Capture& capture) {
  captures_.push_back(&capture);
  announce();
}

void Audience::end(const Capture& capture) {
  std::erase(captures_, &capture);
  announce();
}

WeightId Audience::marked_id(const std::string& name) {
  auto& [kept_name, id] = *marked_ids_.try_emplace(name, kNoWeight).first;
  if (id == kNoWeight) {
    id = new_id();
    marked_names_[id] = &kept_name;
  }
  return id;
}

Name Audience::marked_name(WeightId weight) const {
  const auto marked = marked_names_.find(weight);
  return marked != marked_names_.end() ? marked->second : nullptr;
}

bool Audience::has_weight(const std::string& name) const {
  return std::ranges::any_of(books_, [&](const auto& book) { return book->has_weight(name); });
}

Name Audience::name_of(WeightId weight) const {
  for (const auto& book : books_ | std::views::reverse) {
    if (const Name name = book->identify(weight).name) return name;
  }
  return nullptr;
}

void Audience::announce() const {
  notice.listening = !books_.empty() || !captures_.empty();
  notice.tracing.set(std::ranges::any_of(books_, &Book::is_bound));
  notice.edition.add(1);
}

Outlet::~Outlet() {
  const auto lock = lock_shared_state();
  release();
}

[[gnu::hot, gnu::flatten]] void Outlet::add(const Entry& entry) {
  if (edition_ != notice.edition.get()) refresh();
  if (capturing_) capture(entry);
  for (Ledger* ledger : ledgers_) ledger->add(entry);
}

void Outlet::add_uncounted(Name op, std::int64_t calls) {
  if (edition_ != notice.edition.get()) refresh();
  if (capturing_) {
    const auto lock = lock_shared_state();
    if (!audience().captures_.empty()) audience().captures_.back()->uncounted[op] += calls;
  }
  for (Ledger* ledger : ledgers_) ledger->add_uncounted(op, calls);
}

[[gnu::noinline]] void Outlet::refresh() {
  const auto lock = lock_shared_state();
  release();
  edition_ = notice.edition.get();
  capturing_ = !audience().captures_.empty();
  if (capturing_) return;
  for (const auto& book : audience().books_) {
    if (book->is_bound() && audience().watches_ > 0) continue;
    books_.push_back(book);
    ledgers_.push_back(&book->hold_ledger());
    ledgers_.back()->forget_routes();
  }
}

void Outlet::release() {
  for (Ledger* ledger : ledgers_) Book::release(*ledger);
  ledgers_.clear();
  books_.clear();
}

[[gnu::noinline]] void Outlet::capture(const Entry& entry) {
  const auto lock = lock_shared_state();
  if (!audience().captures_.empty()) audience().captures_.back()->add(entry);
}

}  // namespace apex_hooks::tap
