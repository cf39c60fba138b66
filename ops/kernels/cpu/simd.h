#pragma once

#include <algorithm>

#include "ops/kernels/layer_kernels.h"
#include "ops/kernels/owner_kernels.h"
#include "ops/kernels/sequence_kernels.h"

// Vector loops, each on the calling thread, for the best instruction set that the processor has.
// Those that take a range do rows [begin, end) of their kernel. With a `band`, those rows are one band of
// some column sums, and their totals go there.
namespace lockstep::cpu {

struct Range {
  std::size_t begin = 0;
  std::size_t end = 0;

  std::size_t size() const { return end - begin; }
  // Of up to `count` from `first`, as many as it has.
  Range piece(std::size_t first, std::size_t count) const {
    return {std::min(first, end), std::min(first + count, end)};
  }
};

template <class View>
View cut(View view, Range rows, Range columns) {
  return view.row_range(rows.begin, rows.end).columns(columns.begin, columns.size());
}

struct LayerLoops {
  void (*map)(const kernel::Map&, Range);
  void (*map_backward)(const kernel::MapBackward&, Range);
  void (*combine)(const kernel::Combine&, Range);
  void (*select)(const kernel::Select&, Range);
  void (*dropout)(const kernel::Dropout&, Range);
  void (*gather)(const kernel::Gather&, Range);
  void (*take)(const kernel::Take&, Range);
  void (*take_backward)(const kernel::TakeBackward&, Range);
  void (*pool_vectors)(const kernel::PoolVectors&, Range);
  void (*pool_vectors_backward)(const kernel::PoolVectorsBackward&, Range);
  void (*scale_vectors)(const kernel::ScaleVectors&, Range);
  void (*scale_vectors_backward)(const kernel::ScaleVectorsBackward&, Range, float* band);
  void (*softmax)(const kernel::Softmax&, Range);
  void (*loss)(const kernel::Loss&, Range);
  // What follows a product and its bias: the activation and the dropout.
  void (*activate)(const kernel::Linear&, Range, Range columns);
  // Takes dy back through them.
  void (*activate_backward)(const kernel::LinearBackward&, Range, float* band);
  // The second half of some column sums.
  void (*sum_bands)(ConstMatrix bands, float* sums);
  void (*round_to_bf16)(ConstMatrix, MatrixView<std::uint16_t>);
};

struct SequenceLoops {
  void (*embed_tokens)(const kernel::EmbedTokens&, Range);
  void (*embed_tokens_backward)(const kernel::EmbedTokensBackward&, std::size_t lane);
  void (*layer_norm)(const kernel::LayerNorm&, Range);
  // The band has the weight's gradient, and then the bias's.
  void (*layer_norm_backward)(const kernel::LayerNormBackward&, Range, float* band);
  void (*attention)(const kernel::Attention&, std::size_t place, std::size_t head);
  void (*attention_backward)(const kernel::AttentionBackward&, std::size_t place, std::size_t head);
  void (*rotate)(const kernel::Rotate&, Range);
  void (*gate)(const kernel::Gate&, Range);
  void (*gate_backward)(const kernel::GateBackward&, Range);
};

struct OwnerLoops {
  void (*measure)(const kernel::Measure&);
  void (*read_rows)(const kernel::ReadRows&, Range);
  void (*write_rows)(const kernel::WriteRows&, Range);
  void (*update)(const kernel::Update&, Range);
};

const LayerLoops& layer_loops();
const SequenceLoops& sequence_loops();
const OwnerLoops& owner_loops();

}  // namespace lockstep::cpu
