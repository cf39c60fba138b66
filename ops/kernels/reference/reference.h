#pragma once

#include <algorithm>
#include <array>

#include "ops/kernels/functions.h"
#include "ops/kernels/layer_kernels.h"
#include "ops/kernels/owner_kernels.h"
#include "ops/kernels/segment_kernels.h"
#include "ops/kernels/sequence_kernels.h"

// Every kernel as the plainest loops. In fp32, their bits are those that every device must give.
namespace lockstep::reference {

void run(const kernel::Linear& args);
void run(const kernel::LinearBackward& args);
void run(const kernel::Map& args);
void run(const kernel::MapBackward& args);
void run(const kernel::Combine& args);
void run(const kernel::Select& args);
void run(const kernel::BatchedProduct& args);
void run(const kernel::Rearrange& args);
void run(const kernel::Dropout& args);
void run(const kernel::Softmax& args);
void run(const kernel::CountAtLeast& args);
void run(const kernel::Loss& args);

void run(const kernel::Gather& args);
void run(const kernel::Take& args);
void run(const kernel::TakeBackward& args);
void run(const kernel::PoolVectors& args);
void run(const kernel::PoolVectorsBackward& args);
void run(const kernel::ScaleVectors& args);
void run(const kernel::ScaleVectorsBackward& args);

void run(const kernel::EmbedTokens& args);
void run(const kernel::EmbedTokensBackward& args);
void run(const kernel::LayerNorm& args);
void run(const kernel::LayerNormBackward& args);
void run(const kernel::Attention& args);
void run(const kernel::AttentionBackward& args);
void run(const kernel::Rotate& args);
void run(const kernel::Gate& args);
void run(const kernel::GateBackward& args);

void run(const kernel::SegmentReduce& args);
void run(const kernel::SegmentReduceBackward& args);
void run(const kernel::Measure& args);
void run(const kernel::ReadRows& args);
void run(const kernel::WriteRows& args);
void run(const kernel::Update& args);

// Sets target(row, column) to value(row, column).
template <class Value>
void fill(const Matrix& target, const Value& value) {
  for (std::size_t row = 0; row < target.rows; ++row) {
    for (std::size_t column = 0; column < target.width; ++column) {
      target(row, column) = value(row, column);
    }
  }
}

// start + term(begin) + ... + term(end - 1), from left to right.
template <class Term>
float sum_in_order(std::size_t begin, std::size_t end, const Term& term, float start = 0) {
  for (std::size_t i = begin; i < end; ++i) start += term(i);
  return start;
}

// The same with terms a(i) * b(i), each in a fused multiply-add.
template <class A, class B>
float chain(std::size_t begin, std::size_t end, const A& a, const B& b, float start = 0) {
  for (std::size_t i = begin; i < end; ++i) start = kernel::fused(a(i), b(i), start);
  return start;
}

// These three are the sums of order.h.
template <class A, class B>
float product_element(std::size_t depth, const A& a, const B& b) {
  using kernel::kBlockDepth;
  return sum_in_order(0, ceil_div(depth, kBlockDepth), [&](std::size_t block) {
    return chain(block * kBlockDepth, std::min(depth, (block + 1) * kBlockDepth), a, b);
  });
}

template <class Term>
float row_sum(std::size_t count, const Term& term) {
  std::array<float, kernel::kStrands> strands{};
  for (std::size_t i = 0; i < count; ++i) strands[i % kernel::kStrands] += term(i);
  for (std::size_t half = kernel::kStrands / 2; half > 0; half /= 2) {
    for (std::size_t i = 0; i < half; ++i) strands[i] += strands[i + half];
  }
  return strands[0];
}

template <class Term>
float column_sum(std::size_t begin, std::size_t end, const Term& term) {
  using kernel::kBandRows;
  return row_sum(ceil_div(end - begin, kBandRows), [&](std::size_t band) {
    return sum_in_order(begin + band * kBandRows, std::min(end, begin + (band + 1) * kBandRows), term);
  });
}

inline Matrix lane_matrix(const kernel::LaneGradients& gradients, std::size_t lane, std::size_t rows,
                          std::size_t width) {
  return packed_matrix(gradients.of_lane(lane), rows, width);
}

}  // namespace lockstep::reference
