#include <numeric>
#include <vector>

#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <xxhash.h>

#include "hooks/cpu_peak.h"
#include "hooks/fingerprint.h"

namespace apex_hooks {
namespace {

TEST(Fingerprint, OfNothingIsXxh3sPublishedValue) { EXPECT_EQ(fingerprint_bytes({}), 0x2D06800538D394C2U); }

TEST(Fingerprint, IsXxh3AtAnyLengthAlignmentAndCut) {
  EXPECT_TRUE(rc::check([] {
    std::vector<std::uint8_t> memory(*rc::gen::resize(100, rc::gen::inRange(64, 20'000)));
    std::iota(memory.begin(), memory.end(), *rc::gen::arbitrary<std::uint8_t>());
    const auto bytes = std::as_bytes(std::span(memory)).subspan(*rc::gen::inRange(0, 64));
    const std::uint64_t expected = XXH3_64bits(bytes.data(), bytes.size());  // at the baseline vector width
    RC_ASSERT(fingerprint_bytes(bytes) == expected);

    const auto cut = *rc::gen::inRange<std::size_t>(0, bytes.size() + 1);
    Fingerprinter pieces;
    pieces.add(bytes.first(cut));
    pieces.add(bytes.subspan(cut));
    RC_ASSERT(pieces.value() == expected);
  }));
}

TEST(CorePeaks, AreThoseOfARealCore) {
  const Peaks peaks = measure_core_peaks();
  const double fp32 = peaks[Arithmetic::fp32].value();
  EXPECT_GT(fp32, 1e9);
  EXPECT_LT(fp32, 2 * 2 * 16 * 7e9);  // two units of 16 lanes at 7 GHz: more, and the loop was optimised away
  EXPECT_LT(peaks[Arithmetic::fp64].value(), fp32);
  for (const Arithmetic narrow : {Arithmetic::bf16, Arithmetic::fp16, Arithmetic::int8}) {
    EXPECT_GE(peaks[narrow].value(), fp32);
  }
  EXPECT_FALSE(peaks[Arithmetic::other]);
}

}  // namespace
}  // namespace apex_hooks
