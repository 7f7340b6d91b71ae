#include "hooks/shapes/pattern.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <rapidcheck.h>

namespace apex_hooks {
namespace {

using Shape = std::vector<std::int64_t>;

bool matches(std::string_view pattern, const Shape& shape, Dims dims = {}) {
  return Pattern(pattern).matches(shape, dims);
}

Dims bound(std::string_view pattern, const Shape& shape, Dims dims = {}) {
  EXPECT_TRUE(Pattern(pattern).matches(shape, dims)) << pattern;
  return dims;
}

TEST(Pattern, MatchesNamesNumbersAndWildcards) {
  EXPECT_TRUE(matches("", {}));
  EXPECT_TRUE(matches("n n 3 _ _", {2, 2, 3, 4, 5}));
  EXPECT_TRUE(matches("[n, 2 * n,\t0]", {2, 4, 0}));
  EXPECT_FALSE(matches("", {1}));
  EXPECT_FALSE(matches("n n", {2, 3}));
  EXPECT_FALSE(matches("n", {4, 1}));
  EXPECT_FALSE(matches("n", {4}, {{"n", 5}}));
}

TEST(Pattern, EllipsisStandsForAnyNumberOfDimensions) {
  EXPECT_TRUE(matches("...", {}));
  EXPECT_TRUE(matches("2 ... 5", {2, 5}));
  EXPECT_TRUE(matches("2 ... 5", {2, 3, 4, 5}));
  EXPECT_TRUE(matches("... 4 5", {2, 3, 4, 5}));
  EXPECT_TRUE(matches("2 3 ...", {2, 3, 4, 5}));
  EXPECT_FALSE(matches("2 ... 2", {2}));
  EXPECT_FALSE(matches("2 ... 4", {2, 3, 4, 5}));
}

TEST(Pattern, SolvesForOneNewName) {
  EXPECT_EQ(bound("heads/tensor", {4}, {{"tensor", 2}}).at("heads"), 8);
  EXPECT_EQ(bound("heads/tensor", {4}, {{"heads", 12}}).at("tensor"), 3);
  EXPECT_EQ(bound("heads*width heads", {24, 3}).at("width"), 8);
  EXPECT_FALSE(matches("2*n", {7}));
  EXPECT_FALSE(matches("12/n", {0}));
}

TEST(Pattern, QuotientsAreExact) {
  EXPECT_FALSE(matches("7/2", {3}));
  EXPECT_TRUE(matches("7/2*4", {14}));
  EXPECT_EQ(Pattern("heads/tensor seq _ ... 2*heads").expected({{"heads", 7}, {"tensor", 2}}),
            "[7/2 (not a whole number), seq, _, ..., 14]");
}

TEST(Pattern, ErrorsNameTheCause) {
  const std::pair<std::string, std::string> cases[] = {
      {"a*", "missing at the end"},
      {"a+b", "at \"+b\""},
      {"-1", "at \"-1\""},
      {"2x", "\"2x\" is neither"},
      {"a/0", "divides by 0"},
      {"... ...", "only once"},
      {"2*_", "_ cannot be a part"},
      {"a*b", "more than one unknown"},
      {"9223372036854775808", "does not fit"},
      {"4294967296*4294967296", "does not fit"},
      {"4/zero", "zero is 0"},
      {"negative", "negative is -1"},
      {std::string(1025, 'a'), "limit is 1024"},
  };
  for (const auto& bad : cases) {
    EXPECT_THAT([&] { matches(bad.first, {6}, {{"zero", 0}, {"negative", -1}}); },
                testing::ThrowsMessage<PatternError>(testing::HasSubstr(bad.second)));
  }
}

TEST(Pattern, FindsTheSizesThatMadeAShapeAndRefusesAnyOther) {
  EXPECT_TRUE(rc::check([] {
    const auto size = rc::gen::inRange<std::int64_t>(1, 1000);
    const std::int64_t a = *size, b = *size, ranks = *size;
    Shape shape = {a * b, a, b, 3 * b};
    Dims dims = {{"ranks", ranks}};
    const Pattern& pattern = Pattern::cached("a*b all/ranks b all/ranks/a*3*b");
    dims["a"] = a;
    RC_ASSERT(pattern.matches(shape, dims));
    RC_ASSERT(dims == (Dims{{"a", a}, {"all", a * ranks}, {"b", b}, {"ranks", ranks}}));
    shape[*rc::gen::inRange(0, 4)] += *size;
    RC_ASSERT_FALSE(pattern.matches(shape, dims));
  }));
}

TEST(Pattern, TheCacheOutlastsManyPatterns) {
  Dims dims;
  for (std::int64_t size = 0; size < 3000; ++size) {
    ASSERT_TRUE(Pattern::cached(fmt::to_string(size)).matches(Shape{size}, dims));
  }
}

}  // namespace
}  // namespace apex_hooks
