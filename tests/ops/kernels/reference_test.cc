#include <gtest/gtest.h>

#include <cmath>
#include <tuple>
#include <vector>

#include "ops/kernels/kernels.h"
#include "ops/kernels/update_rule.h"

// Values worked out on paper. They pin the reference, which pins everything else.
namespace lockstep {
namespace {

using Floats = std::vector<float>;
using Indices = std::vector<std::uint32_t>;

Matrix rows_of(Floats& values, std::size_t width) {
  return packed_matrix(values.data(), values.size() / width, width);
}

template <class Args>
void run(const Args& args) {
  reference_kernels()->run(args);
}

TEST(Reference, LinearAndItsGradientsByLane) {
  Floats weight{1, 2, -3, 1};
  Floats bias{0.5, 1};
  Floats x{1, 1, 0, 2};
  Floats y(4);
  const kernel::LinearWeights weights{{1, 2, 2, true}, weight.data(), bias.data()};
  run(kernel::Linear{weights, rows_of(x, 2), rows_of(y, 2), kernel::Function::kRelu});
  EXPECT_EQ(y, (Floats{3.5, 0, 4.5, 3}));

  Floats dy{1, 5, 2, 3};
  Floats dx(4);
  Floats dweight(8);
  Floats dbias(4);
  run(kernel::LinearBackward{weights,
                             rows_of(x, 2),
                             rows_of(y, 2),
                             rows_of(dy, 2),
                             rows_of(dx, 2),
                             {dweight.data(), 4},
                             {dbias.data(), 2},
                             kernel::Function::kRelu,
                             {.keep_scale = 2}});
  EXPECT_EQ(dy, (Floats{2, 0, 4, 6}));
  EXPECT_EQ(dx, (Floats{2, 4, -14, 14}));
  EXPECT_EQ(dweight, (Floats{2, 2, 0, 0, 0, 8, 0, 12}));
  EXPECT_EQ(dbias, (Floats{2, 0, 4, 6}));
}

// Random123's known answer for a zero key and counter is 6627e8d5 e169c58d bc57ac4c 9b00dbd8.
TEST(Reference, DropoutAndNewRowsFollowPhilox) {
  Floats x(8, 1);
  run(kernel::Dropout{rows_of(x, 8), rows_of(x, 8), {.threshold = 0xBC57, .keep_scale = 2}});
  EXPECT_EQ(x, (Floats{2, 0, 2, 2, 0, 2, 2, 0}));

  const float* absent = nullptr;
  const std::uint64_t id = 0;
  Floats row(2);
  run(kernel::ReadRows{&absent, &id, {.key = 0, .scale = 0x1p23F}, rows_of(row, 2)});
  EXPECT_EQ(row, (Floats{0x6627E8, 0xE169C5 - 0x1000000}));
}

TEST(Reference, PoolsVectors) {
  struct Case {
    kernel::Pooling pooling;
    Floats y, dy, dx;
  };
  Floats x{1, 2, 3, 4, 5, 6};
  for (Case expected :
       {Case{kernel::Pooling::kSum, {9, 12}, {1, 2}, {1, 2, 1, 2, 1, 2}},
        Case{kernel::Pooling::kPairs, {23, 44}, {1, 2}, {8, 20, 6, 16, 4, 12}},
        Case{kernel::Pooling::kPairDots, {11, 17, 39}, {1, 10, 100}, {53, 64, 501, 602, 310, 420}}}) {
    Floats y(expected.y.size());
    Floats dx(6);
    run(kernel::PoolVectors{expected.pooling, 2, rows_of(x, 6), rows_of(y, y.size())});
    run(kernel::PoolVectorsBackward{expected.pooling, 2, rows_of(x, 6), rows_of(expected.dy, y.size()),
                                    rows_of(dx, 6)});
    EXPECT_EQ(y, expected.y);
    EXPECT_EQ(dx, expected.dx);
  }
}

TEST(Reference, PoolsBags) {
  Floats table{3, 5};
  const Indices offsets{0, 2};
  const Indices index{1, 0};
  const Floats values{2, -1};
  const kernel::Segments bags{offsets.data(), 1, 2, index.data(), values.data()};
  const kernel::ConstElements x = kernel::reading(rows_of(table, 1));
  Floats y(4, 9);
  run(kernel::SegmentReduce{kernel::Reduction::kSumAndPairs, bags, x, kernel::writing(rows_of(y, 2))});
  EXPECT_EQ(y, (Floats{7, -30, 0, 0}));

  Floats dy{1, 10, 9, 9};
  Floats dentries(2);
  run(kernel::SegmentReduceBackward{kernel::Reduction::kSumAndPairs, bags, x, kernel::reading(rows_of(y, 2)),
                                    kernel::reading(rows_of(dy, 2)), kernel::writing(rows_of(dentries, 1)),
                                    true});
  EXPECT_EQ(dentries, (Floats{-58, -101}));
}

TEST(Reference, Losses) {
  struct Case {
    kernel::Objective objective;
    Floats scores;
    float loss;
    Floats dscores;
  };
  for (Case expected :
       {Case{kernel::Objective::kLogistic, {0}, std::log(2.0F), {-1}},
        Case{kernel::Objective::kLogistic, {-1000}, 1000, {-2}},
        Case{kernel::Objective::kSoftmax, {700, 700, 700, 700}, std::log(4.0F), {0.5, -1.5, 0.5, 0.5}},
        Case{kernel::Objective::kSquared, {4}, 9, {12}}}) {
    const float label = 1;
    float loss = 0;
    Floats dscores(expected.scores.size());
    run(kernel::Loss{expected.objective, rows_of(expected.scores, dscores.size()), &label, 1, 2, &loss,
                     rows_of(dscores, dscores.size())});
    EXPECT_FLOAT_EQ(loss, expected.loss);
    EXPECT_EQ(dscores, expected.dscores);
  }
}

// 2^24 + 1 rounds back to 2^24, so the ones count only if they meet each other first.
TEST(Reference, TreeFollowsLaneNumbers) {
  Floats rows{0x1p24F, 1};
  const Indices offsets{0, 3, 6, 9, 12};
  const Indices order{0, 1, 1, 0, 1, 1, 0, 1, 1, 0, 1, 1};
  const std::vector<std::uint16_t> lanes{0, 1, 2, 1, 2, 3, 7, 7, 7, 0, 4095, 4095};
  Floats sums(4);
  run(kernel::SegmentReduce{kernel::Reduction::kSum,
                            {offsets.data(), 4, 12, order.data(), nullptr, lanes.data()},
                            kernel::reading(rows_of(rows, 1)),
                            kernel::writing(rows_of(sums, 1))});
  EXPECT_EQ(sums, (Floats{0x1p24F, 0x1p24F + 2, 0x1p24F, 0x1p24F + 2}));
}

// The ones count only if they meet each other first, in a block or a band of their own.
TEST(Reference, ProductsAddInBlocksAndColumnsInBands) {
  for (const auto& [first_one, product, column] :
       {std::tuple(14, 0, 0), {16, 0, 2}, {255, 0, 0}, {256, 2, 2}}) {
    constexpr std::size_t kRows = 300;
    Floats dy(kRows);
    dy[0] = 0x1p24F;
    dy[first_one] = dy[first_one + 1] = 1;
    Floats x(kRows, 1);
    float dweight = 0;
    float dbias = 0;
    run(kernel::LinearBackward{.weights = {{kRows, 1, 1}},
                               .x = rows_of(x, 1),
                               .dy = rows_of(dy, 1),
                               .dweight = {&dweight},
                               .dbias = {&dbias}});
    EXPECT_EQ(dweight - 0x1p24F, product) << first_one;
    EXPECT_EQ(dbias - 0x1p24F, column) << first_one;
  }
}

TEST(Reference, NormsFoldInHalves) {
  Floats x(48);
  x[0] = x[24] = 0x1p12F;
  x[1] = x[9] = 1;
  x[24 + 8] = x[24 + 16] = 1;
  const auto norm_of = [&](std::size_t row) {
    kernel::Measures measures;
    run(kernel::Measure{rows_of(x, 24).row_range(row, row + 1), &measures});
    return measures.sum.value();
  };
  EXPECT_EQ(norm_of(0), 0x1p24 + 2);
  EXPECT_EQ(norm_of(1), 0x1p24);
}

TEST(Reference, RowwiseAdagradSharesOneState) {
  Floats row{1, 1, 11};
  Floats gradients{1, 3};
  float* const pointer = row.data();
  run(kernel::Update{
      {.rule = kernel::kRule<kernel::rules::RowwiseAdagrad>, .rate = 1}, rows_of(gradients, 2), &pointer, 2});
  EXPECT_EQ(row, (Floats{0.75, 0.25, 16}));
}

}  // namespace
}  // namespace lockstep
