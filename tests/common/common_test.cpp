#include <algorithm>
#include <clocale>
#include <limits>

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <apex_hooks/counts.h>
#include <apex_hooks/finding.h>

#include "common/names.h"

namespace apex_hooks {
namespace {

using ::testing::ElementsAre;

std::string text_of(const std::string& letters) {
  return (*rc::gen::container<std::string>(rc::gen::elementOf(letters))).substr(0, 8);
}

bool by_definition(std::string_view glob, std::string_view name) {
  if (glob.empty()) return name.empty();
  if (glob[0] == '*')
    return by_definition(glob.substr(1), name) || (!name.empty() && by_definition(glob, name.substr(1)));
  return !name.empty() && (glob[0] == '?' || glob[0] == name[0]) && by_definition(glob.substr(1), name.substr(1));
}

TEST(Names, AFamilyHasStarsForWholeNumbers) {
  EXPECT_EQ(family_of("blocks.12.fc1.weight"), "blocks.*.fc1.weight");
  EXPECT_EQ(family_of("0.experts.3"), "*.experts.*");
  EXPECT_EQ(family_of(".a..1."), ".a..*.");
  EXPECT_EQ(family_of(""), "");
}

TEST(Glob, AgreesWithItsDefinition) {
  EXPECT_TRUE(rc::check([] {
    for (int i = 0; i < 20; ++i) {
      const std::string glob = text_of("a./**?");
      const std::string name = text_of("a./");
      RC_ASSERT(glob_matches(glob, name) == by_definition(glob, name));
    }
  }));
}

TEST(Glob, ManyStarsDoNotTakeExponentialTime) {
  std::string glob;
  for (int i = 0; i < 200; ++i) glob += "*a";
  EXPECT_FALSE(glob_matches(glob + "b", std::string(1000, 'a')));
}

TEST(Glob, MeansTheSameInEveryLocale) {
  const auto answers = [] { return std::pair(glob_matches("?.weight", "α.weight"), glob_matches("[[:alpha:]]", "α")); };
  const auto in_plain_c = answers();
  if (std::setlocale(LC_ALL, "C.UTF-8") == nullptr) GTEST_SKIP() << "needs the C.UTF-8 locale";
  EXPECT_EQ(answers(), in_plain_c);
  EXPECT_TRUE(glob_matches("α.*", "α.weight"));
  std::setlocale(LC_ALL, "C");
}

TEST(Names, TheNearestComeFirstAndOnce) {
  EXPECT_THAT(nearest_names("head", {"embed", "heads", "hat", "heads", "head"}), ElementsAre("head", "heads", "hat"));
  EXPECT_THAT(nearest_names("head", {}), ElementsAre());
}

TEST(Names, AModuleIsAllBeforeTheLastDot) {
  EXPECT_EQ(module_of("blocks.0.ffn.weight"), "blocks.0.ffn");
  EXPECT_EQ(module_of("bias"), "bias");
}

TEST(Numbers, CommasStandBeforeEveryThreeDigits) {
  EXPECT_EQ(with_commas(std::numeric_limits<std::int64_t>::min()), "-9,223,372,036,854,775,808");
  EXPECT_EQ(plural(1, "rank") + " " + plural(1024, "rank"), "1 rank 1,024 ranks");
  EXPECT_TRUE(rc::check([](std::int64_t number) {
    std::string text = with_commas(number);
    RC_ASSERT(!text.starts_with("-,") && !text.starts_with(','));
    for (std::size_t i = number < 0 ? 1 : 0; i < text.size(); ++i) {
      RC_ASSERT((text[i] == ',') == ((text.size() - i) % 4 == 0));
    }
    std::erase(text, ',');
    RC_ASSERT(text == std::to_string(number));
  }));
}

TEST(RoutedExperts, TheIdlePartIsExactWhereTheProductWouldOverflow) {
  EXPECT_TRUE(rc::check([] {
    const auto elements = *rc::gen::inRange<std::int64_t>(0, std::numeric_limits<std::int64_t>::max());
    const auto of = *rc::gen::inRange<std::int64_t>(1, 1'000'000);
    const RoutedExperts rule{.active = *rc::gen::inRange<std::int64_t>(1, of + 1), .of = of};
    RC_ASSERT(rule.idle_part(elements) == static_cast<std::int64_t>(__int128{elements} * (of - rule.active) / of));
  }));
}

TEST(Findings, ShowOnlyWhatIsGivenAndTakeTheGravestStatus) {
  const Findings findings = {{.status = Status::warn, .what = "slow"},
                             {.what = "wrong", .got = "2", .where = "rank 1"}};
  EXPECT_EQ(to_string(findings), "slow\nwrong\n  where:    rank 1\n  got:      2");
  EXPECT_EQ(status_of(findings), Status::fail);
  EXPECT_EQ(status_of({}), Status::pass);
}

}  // namespace
}  // namespace apex_hooks
