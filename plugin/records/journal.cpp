#include "plugin/records/journal.h"

#include <utility>

#include "plugin/records/totals.h"

namespace apex_hooks {
namespace {

void fold(Journal::Page& overflow, std::span<const Record> records) {
  constexpr std::size_t kMostKept = 4'096;
  for (const Record& record : records) {
    if (!overflow.empty() && merge_steps(overflow.back(), record)) continue;
    if (overflow.size() < kMostKept || std::holds_alternative<SummaryRecord>(record)) overflow.push_back(record);
  }
}

}  // namespace

bool merge_steps(Record& earlier, const Record& later) {
  auto* steps = std::get_if<StepRecord>(&earlier);
  const auto* more = std::get_if<StepRecord>(&later);
  if (steps == nullptr || more == nullptr) return false;
  extend(*steps, *more);
  return true;
}

bool Journal::append(Record&& record) {
  const bool is_full = open_->size() == kPageRecords;
  if (is_full) turn_page();
  open_->push_back(std::move(record));
  return is_full;
}

std::shared_ptr<Journal::Page> Journal::blank_page() {
  auto page = std::make_shared<Page>();
  page->reserve(kPageRecords);
  return page;
}

void Journal::turn_page() {
  for (Reader& reader : readers_) {
    Excerpt rest = rest_of_open_page(reader);
    if (reader.full.size() == kMostPages) {
      fold(reader.overflow, rest.records);
    } else if (!rest.records.empty()) {
      reader.full.push_back(std::move(rest));
    }
  }
  open_ = blank_page();
  for (Reader& reader : readers_) reader.place = 0;
}

Journal::Excerpt Journal::rest_of_open_page(Reader& reader) {
  return {open_, std::span(*open_).subspan(std::exchange(reader.place, open_->size()))};
}

std::vector<Journal::Excerpt> Journal::read(std::size_t reader) {
  Reader& own = readers_[reader];
  std::vector<Excerpt> excerpts = std::exchange(own.full, {});
  if (overflows_for(reader)) {
    const auto page = std::make_shared<const Page>(std::exchange(own.overflow, {}));
    excerpts.push_back({page, *page});
  }
  if (own.place < open_->size()) excerpts.push_back(rest_of_open_page(own));
  return excerpts;
}

}  // namespace apex_hooks
