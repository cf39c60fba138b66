#pragma once

#include "ops/kernels/layer_kernels.h"
#include "ops/kernels/owner_kernels.h"
#include "ops/kernels/segment_kernels.h"
#include "ops/kernels/sequence_kernels.h"

// Every kernel as the plainest loops. Layers add in doubles; owners follow the specified order in floats.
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

void run(const kernel::SegmentReduce& args);
void run(const kernel::SegmentReduceBackward& args);
void run(const kernel::SquaredNorms& args);
void run(const kernel::ReadRows& args);
void run(const kernel::WriteRows& args);
void run(const kernel::Update& args);

// Sets target(row, column) to value(row, column), rounded to a float.
template <class Value>
void fill(const Matrix& target, const Value& value) {
  for (std::size_t row = 0; row < target.rows; ++row) {
    for (std::size_t column = 0; column < target.width; ++column) {
      target(row, column) = static_cast<float>(value(row, column));
    }
  }
}

// term(begin) + ... + term(end - 1).
template <class Term>
double sum(std::size_t begin, std::size_t end, const Term& term) {
  double total = 0;
  for (std::size_t index = begin; index < end; ++index) total += term(index);
  return total;
}

inline Matrix lane_matrix(const kernel::LaneGradients& gradients, std::size_t lane, std::size_t rows,
                          std::size_t width) {
  return packed_matrix(gradients.of_lane(lane), rows, width);
}

}  // namespace lockstep::reference
