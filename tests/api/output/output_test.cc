#include <gtest/gtest.h>

#include <numeric>

#include "api/output/metrics_log.h"
#include "api/output/progress.h"
#include "api/output/tensorboard.h"
#include "tests/support/scratch.h"

namespace lockstep {
namespace {

TEST(Crc32c, MatchesRfc3720) {
  std::string ascending(32, '\0');
  EXPECT_EQ(output::tensorboard::crc32c(ascending), 0x8a9136aaU);
  std::iota(ascending.begin(), ascending.end(), '\0');
  EXPECT_EQ(output::tensorboard::crc32c(ascending), 0x46dd794eU);
  EXPECT_EQ(output::tensorboard::crc32c(std::string(32, '\xff')), 0x62a8ab43U);
}

TEST(MetricsLog, HoldsEachStepOnce) {
  const testing::Scratch scratch;
  const auto log_steps = [&](std::uint64_t from, const std::vector<std::uint64_t>& steps, double loss) {
    output::MetricsLog log(scratch.path(), from);
    for (const std::uint64_t step : steps) log.add({{step}, 10 * step, loss, 2});
    log.flush();
  };
  log_steps(0, {1, 2, 1, 2, 3, 4}, 0.5);
  log_steps(2, {3}, INFINITY);
  EXPECT_EQ(scratch.read(output::kMetricsFile),
            R"({"step": 1, "loss": 0.5, "samples": 10, "gradient_norm": 2, "arithmetic": 2}
{"step": 2, "loss": 0.5, "samples": 20, "gradient_norm": 2, "arithmetic": 2}
{"step": 3, "loss": null, "samples": 30, "gradient_norm": 2, "arithmetic": 2}
)");
}

TEST(MetricsLog, AStepWaitsForItsValidationThroughACrash) {
  const testing::Scratch scratch;
  output::MetricsLog(scratch.path(), 0).add({{1}, 10, 0.5, 2}, true);
  EXPECT_EQ(scratch.read(output::kMetricsFile), "");
  output::MetricsLog next(scratch.path(), 1);
  for (int time = 0; time < 2; ++time) next.add(checkpoint::StepMetrics{1, {{"loss", 0.25}, {"auc", 1}}});
  next.flush();
  EXPECT_EQ(
      scratch.read(output::kMetricsFile),
      R"({"step": 1, "loss": 0.5, "samples": 10, "gradient_norm": 2, "arithmetic": 2, "valid": {"loss": 0.25, "auc": 1}}
)");
}

TEST(TrainingMeter, LeavesOutWarmUpAndRecoveries) {
  using namespace std::chrono_literals;
  output::TrainingMeter meter(0, 8);
  meter.restart(Moment(0s), 0);
  meter.record(Moment(9s), 1, 100, 0);
  meter.record(Moment(10s), 2, 200, 0);
  meter.restart(Moment(60s), 100);
  meter.record(Moment(63s), 2, 200, 0);
  EXPECT_DOUBLE_EQ(meter.step_ms(), 2000);
  EXPECT_DOUBLE_EQ(meter.samples_per_s(), 50);
}

TEST(ClockText, ShowsHoursOnlyIfThereAreAny) {
  EXPECT_EQ(output::clock_text(59.6), "1:00");
  EXPECT_EQ(output::clock_text(3700), "1:01:40");
}

}  // namespace
}  // namespace lockstep
