#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "ops/kernels/update_rule.h"
#include "tests/ops/kernels/suite.h"

namespace lockstep::testing {
namespace {

using kernel::Rule;
using std::size_t;

// Owners have no lanes.
// Rows and widths.
constexpr std::array<std::pair<size_t, size_t>, 7> kShapes{
    {{0, 5}, {1, 1}, {300, 1}, {9, 7}, {70, 16}, {33, 35}, {3, 4099}}};

// The last row is not live.
kernel::Measures measured(Kernels& kernels, size_t rows, size_t width, const Values& values, bool of_losses) {
  Trial trial(kernels, kOnce, Layout::kStrided);
  const auto result = kernels.device().allocate<kernel::Measures>(1);
  std::vector<std::uint64_t> ids(rows + 1);
  for (size_t row = 0; row <= rows; ++row) ids[row] = random_bits(width, row);
  kernels.run(kernel::Measure{trial.table(rows + 1, width, values), result.data(), 77,
                              width % 3 == 0 ? nullptr : trial.upload(ids), 5,
                              trial.upload(std::vector<std::uint64_t>{rows}), of_losses});
  kernel::Measures measures = kernels.device().download(result)[0];
  measures.sum += {};
  return measures;
}

void expect_measures(Kernels& kernels, size_t rows, size_t width, const Values& values,
                     bool of_losses = false) {
  const kernel::Measures found = measured(kernels, rows, width, values, of_losses);
  const kernel::Measures expected = measured(*reference_kernels(), rows, width, values, of_losses);
  EXPECT_EQ(found.sum, expected.sum) << rows << " by " << width;
  EXPECT_EQ(found.fingerprint.hex(), expected.fingerprint.hex()) << rows << " by " << width;
}

TEST_P(KernelTest, Measure) {
  for (const Values& values : awkward_values()) {
    for (const auto& [rows, width] : kShapes) expect_measures(*kernels(), rows, width, values);
    expect_measures(*kernels(), 700, 1, values, true);
  }
  // The hash takes another way for each range of lengths.
  for (size_t width = 1; width < 530; ++width) expect_measures(*kernels(), 2, width, ordinary);
}

TEST_P(KernelTest, CountAtLeast) {
  for (const auto& shape : kShapes) {
    check(kOnce, [&](Trial& trial) {
      const Values values = sprinkled({kNan, 0.5F}, 4);
      trial.kernels().run(kernel::CountAtLeast{trial.table(shape.first, shape.second, values),
                                               trial.parameter(5, values), 5,
                                               trial.table(1, shape.first, nullptr).data});
    });
  }
}

// Every other row of a store, from last to first.
std::vector<float*> some_rows(const Matrix& store) {
  std::vector<float*> rows;
  for (size_t row = store.rows; row >= 2; row -= 2) rows.push_back(store.row(row - 1));
  return rows;
}

TEST_P(KernelTest, ReadRowsOldAndNew) {
  for (const auto& shape : kShapes) {
    check(kOnce, [&](Trial& trial) {
      const auto [count, width] = shape;
      std::vector<float*> rows =
          some_rows(trial.table(2 * count, width, sprinkled({kNan, kDenormal, -0.0F}, 5)));
      std::vector<std::uint64_t> ids(count);
      for (size_t row = 0; row < count; ++row) {
        ids[row] = row == 0 ? UINT64_MAX : random_bits(202, row);
        if (row % 3 != 1) rows[row] = nullptr;
      }
      for (const float scale : {0.05F, 0.0F}) {
        trial.kernels().run(kernel::ReadRows{trial.upload(rows),
                                             trial.upload(ids),
                                             {0xFEDCBA9876543210, scale},
                                             trial.table(count, width, nullptr)});
      }
    });
  }
}

TEST_P(KernelTest, WriteRows) {
  for (const auto& shape : kShapes) {
    check(kOnce, [&](Trial& trial) {
      const auto [count, width] = shape;
      trial.kernels().run(kernel::WriteRows{trial.table(count, width, sprinkled({kNan, kDenormal, -0.0F}, 5)),
                                            trial.upload(some_rows(trial.table(2 * count, width, nullptr)))});
    });
  }
}

TEST_P(KernelTest, SumLanes) {
  for (const size_t count : {1, 2, 4, 8, 16, 128}) {
    for (const size_t width : {size_t{5}, size_t{64}, 40'000 / count}) {
      check(kOnce, [&](Trial& trial) {
        // All rows but the first are left undefined, so they lie outside what is compared.
        const size_t stride = round_up(width, 16) + 16;
        const Matrix lanes{reinterpret_cast<float*>(trial.scratch(4 * count * stride)), count, width, stride};
        trial.kernels().run(
            kernel::Map{kernel::Function::kIdentity, trial.table(count, width, scattered), lanes});
        trial.kernels().sum_lanes({lanes});
        trial.kernels().run(
            kernel::Map{kernel::Function::kIdentity, lanes.row_range(0, 1), trial.table(1, width, nullptr)});
      });
    }
  }
}

// Three steps from zero state. A row has room for three states, which lie apart.
Scenario updates(const kernel::UpdateStep& step, size_t count, size_t width, const Values& gradients) {
  return [=](Trial& trial) {
    const size_t state_stride = width + 4;
    const Matrix store = trial.table(2 * count, 4 * state_stride, [](std::uint64_t) { return 0.0F; });
    float* const* rows = trial.upload(some_rows(store));
    trial.kernels().run(kernel::WriteRows{trial.table(count, width), rows});
    for (int repeat = 0; repeat < 3; ++repeat) {
      trial.kernels().run(kernel::Update{step, trial.table(count, width, gradients), rows, state_stride});
    }
  };
}

TEST_P(KernelTest, UpdateByEveryRule) {
  for (size_t number = 0; number < kernel::rules::All::kSize; ++number) {
    SCOPED_TRACE(number);
    const kernel::UpdateStep plain{.rule = static_cast<Rule>(number),
                                   .rate = 0.05F,
                                   .epsilon = 1e-8F,
                                   .decay1 = 0.9F,
                                   .gain1 = 0.1F,
                                   .decay2 = 0.999F,
                                   .gain2 = 0.001F};
    kernel::UpdateStep penalised = plain;
    penalised.clip_factor = 0.7F;
    penalised.weight_decay = 0.01F;
    penalised.shrink = 0.999F;
    penalised.l1 = 0.02F;
    penalised.l2 = 0.3F;
    for (const auto& [count, width] : kShapes) check(kOnce, updates(penalised, count, width, scattered));
    for (const Values& gradients : awkward_values()) check(kOnce, updates(plain, 11, 19, gradients));
  }
}

}  // namespace
}  // namespace lockstep::testing
