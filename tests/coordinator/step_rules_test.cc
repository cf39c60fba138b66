#include "coordinator/job/step_rules.h"

#include <gtest/gtest.h>

#include <limits>

namespace lockstep {
namespace {

TEST(ShareLanes, GivesEveryLaneOnceAndEvenly) {
  for (std::uint32_t lanes = 1; lanes <= 256; lanes *= 2) {
    for (std::uint32_t workers = 1; workers < 70; ++workers) {
      const std::vector<LaneSpan> runs = share_lanes(lanes, workers);
      ASSERT_EQ(runs.size(), workers);
      std::uint32_t next = 0;
      for (const LaneSpan run : runs) {
        ASSERT_EQ(run.first, next);
        ASSERT_LE(runs[0].count - run.count, 1U);
        ASSERT_TRUE(!std::has_single_bit(workers) || run.count == 0 || run.is_subtree());
        next = run.end();
      }
      ASSERT_EQ(next, lanes);
    }
  }
}

numeric::ExactSum sum_of(float value) {
  numeric::ExactSum sum;
  sum.add({&value, 1});
  return sum;
}

// Unless told otherwise, the dense norm is 3 and the tables' is 4.
StepVerdict verdict(double clip, double table_clip, float loss = 1, float dense_squares = 9,
                    float table_squares = 16) {
  const Job job{.optimizer = {.clip = clip}, .table_optimizer = {.clip = table_clip}};
  return judge_step(job, sum_of(loss), sum_of(dense_squares), sum_of(table_squares));
}

void expect_clips(const StepVerdict& verdict, float dense, float tables) {
  EXPECT_FALSE(verdict.skip);
  EXPECT_NEAR(verdict.dense_clip, dense, 1e-6);
  EXPECT_NEAR(verdict.table_clip, tables, 1e-6);
}

TEST(JudgeStep, ClipsEverythingByOneNorm) {
  EXPECT_EQ(verdict(0, 0).gradient_norm, 5);
  expect_clips(verdict(0, 0), 1, 1);
  expect_clips(verdict(6, 0), 1, 1);
  expect_clips(verdict(1, 0), 0.2F, 0.2F);
  expect_clips(verdict(1, 0, 0, 0, 0), 1, 1);
}

TEST(JudgeStep, ClipsTablesApartIfTheyHaveALimit) {
  EXPECT_EQ(verdict(1.5, 1).gradient_norm, 5);
  expect_clips(verdict(1.5, 1), 0.5F, 0.25F);
  expect_clips(verdict(0, 1), 1, 0.25F);
}

TEST(JudgeStep, SkipsWhenAnythingIsNotFinite) {
  using Limits = std::numeric_limits<float>;
  for (const float bad : {Limits::infinity(), Limits::quiet_NaN()}) {
    EXPECT_TRUE(verdict(0, 0, bad).skip);
    EXPECT_TRUE(verdict(1, 0, 1, bad).skip);
    EXPECT_TRUE(verdict(1, 1, 1, 1, bad).skip);
  }
  EXPECT_FALSE(verdict(1, 0, Limits::max(), Limits::max(), Limits::max()).skip);
}

}  // namespace
}  // namespace lockstep
