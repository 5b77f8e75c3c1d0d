#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <vector>

#include "base/dtype.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/rng.h"
#include "base/shape.h"

namespace propane {
namespace {

TEST(F16, EveryFiniteNumberSurvivesWidening) {
  for (uint32_t bits = 0; bits < 0x10000; ++bits) {
    if ((bits & 0x7C00) != 0x7C00) {
      ASSERT_EQ(to_f16(from_f16(bits)), bits);
    }
  }
}

TEST(F16, RoundsToNearestEven) {
  EXPECT_EQ(from_f16(to_f16(2049)), 2048);
  EXPECT_EQ(from_f16(to_f16(2051)), 2052);
  EXPECT_EQ(from_f16(to_f16(65519)), kF16Max);
  EXPECT_EQ(from_f16(to_f16(65520)), INFINITY);
  EXPECT_EQ(from_f16(to_f16(0x1p-25F)), 0);
  EXPECT_EQ(from_f16(to_f16(0x1.1p-25F)), 0x1p-24F);
  EXPECT_TRUE(std::isnan(from_f16(to_f16(NAN))));
}

TEST(Bf16, RoundsToNearestEven) {
  EXPECT_EQ(from_bf16(to_bf16(257)), 256);
  EXPECT_EQ(from_bf16(to_bf16(259)), 260);
  EXPECT_TRUE(std::isnan(from_bf16(to_bf16(NAN))));
}

TEST(Shape, CountsWithoutOverflow) {
  EXPECT_EQ(Shape({2, 3, 5}).rows(), 6);
  EXPECT_EQ(Shape({2, 3, 5})[-1], 5);
  EXPECT_EQ(Shape({1LL << 40, 1LL << 40}).elements(), INT64_MAX);
}

TEST(ParallelFor, VisitsEachIndexOnceEvenWhenNested) {
  std::vector<std::atomic<int>> visits(7UL * 101);
  parallel_for(7, 1, [&](int64_t outer, int64_t) {
    parallel_for(101, 8, [&](int64_t begin, int64_t end) {
      EXPECT_EQ(begin % 8, 0);
      for (int64_t i = begin; i < end; ++i) ++visits[outer * 101 + i];
    });
  });
  for (const auto& count : visits) EXPECT_EQ(count, 1);
}

TEST(Rng, NormalsHaveTheRightMoments) {
  constexpr int kCount = 200000;
  Rng rng(3);
  double first = 0, second = 0, fourth = 0;
  for (int i = 0; i < kCount; ++i) {
    const double x = rng.normal();
    first += x / kCount;
    second += x * x / kCount;
    fourth += x * x * x * x / kCount;
  }
  EXPECT_NEAR(first, 0, 0.01);
  EXPECT_NEAR(second, 1, 0.02);
  EXPECT_NEAR(fourth, 3, 0.1);
}

TEST(Check, ReportsABugRatherThanAUserError) {
  EXPECT_THROW(PROPANE_CHECK(false, "{}", 1), std::logic_error);
}

}  // namespace
}  // namespace propane
