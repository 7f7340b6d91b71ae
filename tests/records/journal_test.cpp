#include "plugin/records/journal.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

namespace apex_hooks {
namespace {

StepRecord step(std::int64_t number) {
  StepRecord record;
  record.step = number;
  return record;
}

// The last step that `reader` has seen, given that it had seen those up to `last`. Records must follow without a gap.
std::int64_t read_on(Journal& journal, std::size_t reader, std::int64_t last) {
  for (const Journal::Excerpt& excerpt : journal.read(reader)) {
    for (const Record& record : excerpt.records) {
      const auto& steps = std::get<StepRecord>(record);
      EXPECT_EQ(steps.step - steps.steps, std::exchange(last, steps.step));
    }
  }
  return last;
}

TEST(Journal, AtAnyPaceEachReaderGetsEachRecordOnce) {
  EXPECT_TRUE(rc::check([](const std::vector<std::pair<std::uint8_t, bool>>& turns) {
    Journal journal(2);
    std::int64_t written = 0;
    std::array<std::int64_t, 2> seen = {};
    for (const auto& [records, reader] : turns) {
      for (unsigned i = 0; i < records; ++i) journal.append(step(++written));
      seen[reader] = read_on(journal, reader, seen[reader]);
      RC_ASSERT(seen[reader] == written);
    }
  }));
}

TEST(Journal, ARecordIsStoredOnceAndFreedWhenAllHaveReadIt) {
  Journal journal(2);
  for (std::size_t i = 0; i <= Journal::kPageRecords; ++i) journal.append(step(1));
  const std::weak_ptr<const Journal::Page> page = journal.read(0).front().page;
  ASSERT_FALSE(page.expired());
  EXPECT_EQ(journal.read(1).front().page.get(), page.lock().get());
  EXPECT_TRUE(page.expired());
}

TEST(Journal, OnlyTheReaderThatIsTooFarBehindHasItsStepsMerged) {
  constexpr std::int64_t kSteps = 70'000;
  Journal journal(2);
  for (std::int64_t number = 1; number <= kSteps; ++number) {
    journal.append(step(number));
    if (number % 1000 != 0) continue;
    ASSERT_FALSE(journal.overflows_for(0));
    ASSERT_EQ(read_on(journal, 0, number - 1000), number);
  }
  EXPECT_TRUE(journal.overflows_for(1));
  EXPECT_EQ(journal.full_pages_for(1) * Journal::kPageRecords, 65'536);
  EXPECT_EQ(read_on(journal, 1, 0), kSteps);
}

}  // namespace
}  // namespace apex_hooks
