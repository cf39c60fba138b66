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
  Narrow narrow;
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
  Narrow narrow;
  bool adds_to_dx = false;  // Only for Kernels that add_residuals().
  NormRule rule;
  bool spares_dy = false;  // Likewise. It leaves dy as it was.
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

// Turns queries and keys by their positions, and changes the number of key and value heads. A row of x, and
// one of y, is `heads` queries, some keys, and as many values. Where y has more of those, it repeats x's.
// Where it has fewer, each is the sum of a run of x's, in order.
struct Rotate {
  // Where a head of y comes from.
  struct Source {
    std::size_t first = 0;  // A column of x.
    std::size_t heads = 1;
    bool turns = false;
  };

  std::size_t heads = 0;
  std::size_t head_dim = 0;
  // A row for each position of a place: the cosines of head_dim / 2 angles, and then their sines. Element e
  // of a head pairs with element e + head_dim / 2. With null data, nothing turns.
  ConstMatrix angles;
  bool backwards = false;  // It turns the other way, as a gradient does.
  ConstMatrix x;
  Matrix y;

  LOCKSTEP_HOST_DEVICE Source source(std::size_t head) const {
    const bool turns = angles.data != nullptr;
    if (head < heads) return {head * head_dim, 1, turns};
    const std::size_t from = (x.width / head_dim - heads) / 2;
    const std::size_t to = (y.width / head_dim - heads) / 2;
    return {(heads + (head - heads) * from / to) * head_dim, from > to ? from / to : 1,
            turns && head - heads < to};
  }

  // The definition of y(row, column).
  LOCKSTEP_HOST_DEVICE float element(std::size_t row, std::size_t column) const {
    const Source from = source(column / head_dim);
    const auto sum = [&](std::size_t e) {
      float total = x(row, from.first + e);
      for (std::size_t head = 1; head < from.heads; ++head) total += x(row, from.first + head * head_dim + e);
      return total;
    };
    const std::size_t e = column % head_dim;
    if (!from.turns) return sum(e);
    const std::size_t half = head_dim / 2;
    const float* angle = angles.row(row % angles.rows) + e % half;
    const float own = sum(e) * angle[0];
    const float other = sum(e < half ? e + half : e - half) * angle[half];
    return (e < half) == backwards ? own + other : own - other;
  }
};

// SwiGLU: y = silu(a) * b, where a row of x is a and then b.
struct Gate {
  ConstMatrix x;
  Matrix y;
};

struct GateBackward {
  ConstMatrix x;
  ConstMatrix dy;
  Matrix dx;
};

}  // namespace lockstep::kernel
