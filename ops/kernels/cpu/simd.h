#pragma once

#include "ops/kernels/layer_kernels.h"
#include "ops/kernels/owner_kernels.h"
#include "ops/kernels/sequence_kernels.h"

// Vector loops, each on the calling thread, for the best instruction set that the processor has.
// Those that take a range do rows [begin, end) of their kernel.
namespace lockstep::cpu {

struct Rows {
  std::size_t begin = 0;
  std::size_t end = 0;
};

struct LayerLoops {
  void (*map)(const kernel::Map&, Rows);
  void (*map_backward)(const kernel::MapBackward&, Rows);
  void (*combine)(const kernel::Combine&, Rows);
  void (*select)(const kernel::Select&, Rows);
  void (*dropout)(const kernel::Dropout&, Rows);
  void (*gather)(const kernel::Gather&, Rows);
  void (*take)(const kernel::Take&, Rows);
  void (*take_backward)(const kernel::TakeBackward&, Rows);
  void (*pool_vectors)(const kernel::PoolVectors&, Rows);
  void (*pool_vectors_backward)(const kernel::PoolVectorsBackward&, Rows);
  void (*scale_vectors)(const kernel::ScaleVectors&, Rows);
  // The rows are one lane's, and `dweight` is its gradient.
  void (*scale_vectors_backward)(const kernel::ScaleVectorsBackward&, Rows, float* dweight);
  void (*loss)(const kernel::Loss&, Rows);
  // What follows a product and its bias: the activation and the dropout.
  void (*activate)(const kernel::Linear&, Rows);
  // For one lane: takes dy back through the activation, and adds its rows to dbias, which is not null.
  void (*mask_and_add)(const kernel::LinearBackward&, Rows);
  void (*round_to_bf16)(ConstMatrix, MatrixView<std::uint16_t>);
};

struct SequenceLoops {
  void (*embed_tokens)(const kernel::EmbedTokens&, Rows);
  void (*embed_tokens_backward)(const kernel::EmbedTokensBackward&, std::size_t lane);
  void (*layer_norm)(const kernel::LayerNorm&, Rows);
  // The gradients are of these rows alone.
  void (*layer_norm_backward)(const kernel::LayerNormBackward&, Rows, float* dweight, float* dbias);
  void (*attention)(const kernel::Attention&, std::size_t place, std::size_t head);
  void (*attention_backward)(const kernel::AttentionBackward&, std::size_t place, std::size_t head);
};

struct OwnerLoops {
  void (*squared_norms)(const kernel::SquaredNorms&, Rows);
  void (*read_rows)(const kernel::ReadRows&, Rows);
  void (*write_rows)(const kernel::WriteRows&, Rows);
  void (*update)(const kernel::Update&, Rows);
};

const LayerLoops& layer_loops();
const SequenceLoops& sequence_loops();
const OwnerLoops& owner_loops();

}  // namespace lockstep::cpu
