#pragma once

#include <cmath>
#include <cstddef>

#include "ops/kernels/layer_kernels.h"

// The arguments of the kernels that transformers add; what layer_kernels.h says at its top holds here too.
// A matrix has a row for each position of each place, and `lane_rows` counts those rows.
namespace lockstep::kernel {

struct Tokens {
  ConstMatrix ids;  // A row for each place, with a whole number below `count` for each position.
  std::size_t count = 0;
  Noise noise;
};

// y = dropout(table[id] + positions[position]).
struct EmbedTokens {
  Tokens tokens;
  const float* table = nullptr;      // [count, y.width]
  const float* positions = nullptr;  // [ids.width, y.width], or null.
  Matrix y;
};

// First dy = dropout(dy), in place. Then each lane's rows add to the gradients, one by one.
struct EmbedTokensBackward {
  Tokens tokens;
  std::size_t lane_rows = 0;
  Matrix dy;
  LaneGradients dtable;
  LaneGradients dpositions;  // Null without positions.
  bool tied = false;         // dtable already holds a tied head's gradient, and is added to.
};

inline constexpr float kNormEpsilon = 1e-5F;

struct NormRule {
  float epsilon = kNormEpsilon;
  bool centres = true;  // If not, the mean is taken as 0, which makes it an RMS norm.
};

// y = dropout((x - mean) / sqrt(variance + epsilon) * weight + bias), over each row.
struct LayerNorm {
  const float* weight = nullptr;
  const float* bias = nullptr;  // Null for none.
  ConstMatrix x;
  Matrix y;
  Noise noise;
  Narrow narrow;  // Only y may be.
  Residual residual;
  NormRule rule;
};

// First dy = dropout(dy), in place.
struct LayerNormBackward {
  const float* weight = nullptr;
  std::size_t lane_rows = 0;
  ConstMatrix x;
  Matrix dy;
  Matrix dx;  // Null data when it is not wanted.
  LaneGradients dweight;
  LaneGradients dbias;
  Noise noise;
  Narrow narrow;            // Only dx may be.
  bool adds_to_dx = false;  // Only for Kernels that add_residuals().
  NormRule rule;
};

inline constexpr std::size_t kMaxHeadDim = 256;

struct AttentionShape {
  std::size_t positions = 0;
  std::size_t heads = 0;
  std::size_t head_dim = 0;
  bool causal = false;                     // A position sees only itself and those before it.
  Precision precision = Precision::kFp32;  // The coarsest that the products' factors may be.

  LOCKSTEP_HOST_DEVICE std::size_t width() const { return heads * head_dim; }
  float scale() const { return 1 / std::sqrt(static_cast<float>(head_dim)); }

  // Which element of its place a query's share of a key is, for dropout.
  LOCKSTEP_HOST_DEVICE std::size_t element(std::size_t head, std::size_t key, std::size_t query) const {
    return (head * positions + key) * ((positions + 7) / 8 * 8) + query;
  }
};

// For each head of each place, y = dropout(softmax(q k^T / sqrt(head_dim))) v. Memory grows with the
// positions, not with their square: a query takes kKeysAtOnce keys at a time, and rescales its sums as its
// largest score grows. The keys that it takes but may not see have a share of zero. A dropped share is
// multiplied by zero.
struct Attention {
  AttentionShape shape;
  ConstMatrix qkv;  // A row is the queries of all heads, then their keys, then their values.
  Matrix y;
  Matrix log_sums;  // [rows, heads]: the logarithm of each softmax's denominator.
  Narrow narrow;
  Noise noise;  // Its rows_per_place is the positions.
};

struct AttentionBackward {
  AttentionShape shape;
  ConstMatrix qkv;
  ConstMatrix y;
  ConstMatrix log_sums;
  ConstMatrix dy;
  Matrix dqkv;
  Narrow narrow;
  Noise noise;
};

}  // namespace lockstep::kernel
