#pragma once

#include <cstddef>
#include <cstdint>

#include "base/numeric/philox.h"
#include "ops/kernels/matrix.h"
#include "ops/kernels/order.h"
#include "ops/kernels/precision.h"

// The arguments of the kernels that compute lanes. Pointers are the device's, aligned only to their element.
// A matrix has a row for each place of one or more whole lanes. In fp32, every device gives the reference's
// bits, in the orders of order.h, except that one NaN may stand for another. In bf16 and tf32, a lane's bits
// depend on the matrix unit too, but never on the lanes that run beside it or on the number of threads.
// Outputs are overwritten, never added to, and nothing between a matrix's rows is written.
namespace lockstep::kernel {

// Element e of a place is dropped when half (e % 2) of word (e % 8 / 2) of philox(key, e / 8, place, step),
// the low half first, is below `threshold`. A dropped element is +0; the others are multiplied by
// `keep_scale`.
struct Noise {
  std::uint64_t key = 0;
  std::uint64_t step = 0;
  std::uint32_t first_place = 0;  // Of row 0 in the global batch.
  std::uint32_t threshold = 0;    // Out of 65,536; 0 drops nothing.
  float keep_scale = 1;
  // Above 1, a place's elements run through this many rows, whose width is a multiple of 8.
  std::uint32_t rows_per_place = 1;

  LOCKSTEP_HOST_DEVICE std::uint32_t place(std::size_t row) const {
    return first_place + static_cast<std::uint32_t>(row / rows_per_place);
  }
  // The e / 8 of a row's first element.
  LOCKSTEP_HOST_DEVICE std::uint32_t first_block(std::size_t row, std::size_t width) const {
    return static_cast<std::uint32_t>(row % rows_per_place * (width / 8));
  }
  LOCKSTEP_HOST_DEVICE bool drops(std::uint32_t of_place, std::size_t e) const {
    if (threshold == 0) return false;
    const numeric::RandomWords words =
        numeric::philox(key, static_cast<std::uint32_t>(e / 8), of_place, step);
    const std::uint32_t low = e % 4 < 2 ? words.word[0] : words.word[1];
    const std::uint32_t high = e % 4 < 2 ? words.word[2] : words.word[3];
    return ((e % 8 < 4 ? low : high) >> (e % 2 * 16) & 0xFFFFU) < threshold;
  }
};

// functions-inl.h defines them. kTruncate rounds towards zero.
enum class Function : std::uint8_t {
  kIdentity,
  kRelu,
  kSigmoid,
  kTanh,
  kGelu,
  kExp,
  kLog,
  kSqrt,
  kTruncate,
  kExactGelu
};

LOCKSTEP_HOST_DEVICE constexpr bool is_gelu(Function function) {
  return function == Function::kGelu || function == Function::kExactGelu;
}

// A gradient with a copy for each lane.
struct LaneGradients {
  float* first = nullptr;
  std::size_t lane_stride = 0;  // A multiple of 64.

  LOCKSTEP_HOST_DEVICE float* of_lane(std::size_t lane) const {
    return first == nullptr ? nullptr : first + lane * lane_stride;
  }
};

// Adds the rows, a power of two of them, in the binary tree over their numbers. The sum replaces row 0, and
// the other rows may change.
struct SumLanes {
  Matrix lanes;
};

// Which of a layer's matrices hold bf16 in place of floats, from the same address and with the same stride in
// elements. Only in bf16, and only for Kernels that keep_narrow(). Their rows are aligned to 16 bytes.
struct Narrow {
  bool x = false;
  bool y = false;  // And a GELU's slopes, which then hold its input in place of its derivative.
  bool dy = false;
  bool dx = false;
};

// Unless its data is null, `sum` receives `other` plus a layer's result. Then y holds that result only
// after a ReLU. Only for Kernels that add_residuals().
struct Residual {
  ConstMatrix other;
  Matrix sum;
  Matrix rounded;  // Unless its data is null, it receives the sum again, narrow.
};

struct LinearShape {
  std::size_t lane_rows = 0;
  std::size_t inputs = 0;
  std::size_t outputs = 0;
  bool input_gradient = false;  // Whether LinearBackward will be asked for dx.
  // Hints that x, and that y, come from a ReLU and so have many zeros. They change no bit.
  bool rectified_input = false;
  bool rectified_output = false;
  Precision precision = Precision::kFp32;  // One that Kernels::precision_for() gives.
  // Hints that one PackWeights serves many steps, and that it serves only one launch.
  bool constant_weights = false;
  bool streamed_weights = false;
};

struct LinearWeights {
  LinearShape shape;
  const float* weight = nullptr;  // [outputs, inputs], aligned to 256 bytes on a GPU.
  const float* bias = nullptr;    // [outputs], or null.
  std::byte* packed = nullptr;    // Kernels::packed_bytes() of room that PackWeights fills, or null for none.
};

// Lays the weights out as the device's products want them, once for all lanes of a step.
struct PackWeights {
  LinearWeights weights;
};

// y = dropout(activation(x weight^T + bias)), where the activation is the identity, a ReLU or a GELU.
struct Linear {
  LinearWeights weights;
  ConstMatrix x;
  Matrix y;
  Function activation = Function::kIdentity;
  Noise noise;
  Matrix slopes;  // Unless its data is null, it receives a GELU's derivative.
  Narrow narrow;
  Residual residual;
};

// First dy goes back through the dropout and the activation, in place. After a ReLU that draws nothing:
// dy = y > 0 ? dy * keep_scale : 0. After a GELU, dy = dropout(dy) * slopes.
// Then dx = dy weight, and for each lane dweight = dy^T x and dbias = the column sums of dy.
struct LinearBackward {
  LinearWeights weights;
  ConstMatrix x;
  ConstMatrix y;  // Read only after a ReLU.
  Matrix dy;
  Matrix dx;  // Null data when it is not wanted.
  LaneGradients dweight;
  LaneGradients dbias;  // Null without a bias.
  Function activation = Function::kIdentity;
  Noise noise;
  ConstMatrix slopes;
  Narrow narrow;
  // It adds to what an earlier launch left in dweight. In fp32, lanes then have at most kBlockDepth rows.
  bool adds_to_dweight = false;
  // These two are only for Kernels that add_residuals(), in bf16 and tf32.
  bool adds_to_dx = false;
  bool spares_dy = false;  // It leaves dy as it was, unless that is narrow.
};

// y = function(x). A NaN stays a NaN.
struct Map {
  Function function = Function::kIdentity;
  ConstMatrix x;
  Matrix y;
};

// dx = dy * function'(x), for an activation. It is worked out from y, or for a GELU from x.
struct MapBackward {
  Function function = Function::kIdentity;
  ConstMatrix y;
  ConstMatrix dy;
  Matrix dx;
  ConstMatrix x;
};

// A NaN wins a minimum or a maximum, and the left side wins a tie. A comparison gives 1 or 0.
enum class Operator : std::uint8_t {
  kAdd,
  kMultiply,
  kSubtract,
  kDivide,
  kMin,
  kMax,
  kEqual,
  kLess,
  kLessEqual
};

// y = a op b, correctly rounded on every device. y may be a.
struct Combine {
  Operator op = Operator::kAdd;
  ConstMatrix a;
  ConstMatrix b;
  Matrix y;
  float constant = 0;  // Every element of b, if its data is null.
};

// y = condition != 0 ? a : b.
struct Select {
  ConstMatrix condition;
  ConstMatrix a;
  ConstMatrix b;
  Matrix y;
};

// Matrices of one shape, `step` elements apart.
template <class T>
struct MatrixBatch {
  MatrixView<T> first;  // As it is stored.
  std::size_t step = 0;
  bool transposed = false;

  MatrixView<T> operator[](std::size_t i) const {
    return {first.data + i * step, first.rows, first.width, first.stride};
  }
  T& operator()(std::size_t i, std::size_t row, std::size_t column) const {
    return transposed ? (*this)[i](column, row) : (*this)[i](row, column);
  }
};

// y[i] = a[i] b[i] in fp32, for each i below `count`. At most one of a and b is transposed, and y is not.
struct BatchedProduct {
  std::size_t count = 0;
  MatrixBatch<const float> a;
  MatrixBatch<const float> b;
  MatrixBatch<float> y;

  std::size_t depth() const { return a.transposed ? a.first.rows : a.first.width; }
};

// A row of x is [groups, length, dim], a row of ids is [groups, picks], and a row of y is [groups, picks,
// dim].
struct TakeShape {
  std::size_t groups = 1;
  std::size_t length = 0;
  std::size_t picks = 0;
  std::size_t dim = 0;

  // Which vector of x a pick of a row of ids names, or SIZE_MAX if its id is out of range.
  LOCKSTEP_HOST_DEVICE std::size_t source(const float* ids, std::size_t pick) const {
    const float id = ids[pick];
    const std::size_t first = groups == 1 ? 0 : pick / picks * length;
    return id >= 0 && id < static_cast<float>(length) ? first + static_cast<std::size_t>(id) : SIZE_MAX;
  }
};

// Each vector of y is the one of x that its id names, or zeros if the id is out of range.
struct Take {
  TakeShape shape;
  ConstMatrix x;
  ConstMatrix ids;
  Matrix y;
};

// Each row of dx starts from zeros, and adds the vectors of `terms` rows of dy, in order, where they came
// from.
struct TakeBackward {
  TakeShape shape;
  std::size_t terms = 1;
  ConstMatrix ids;
  ConstMatrix dy;
  Matrix dx;
};

// Copies a block of four dimensions between any two layouts: a transpose, a slice, or with a step of 0 in x,
// a broadcast. No element of y is reached twice.
struct Rearrange {
  struct Dimension {
    std::size_t extent = 1;
    std::size_t x_step = 0;
    std::size_t y_step = 0;
  };

  const float* x = nullptr;
  float* y = nullptr;
  Dimension volumes;
  Dimension planes;
  Dimension rows;
  Dimension columns;
};

// Its own backward pass too.
struct Dropout {
  ConstMatrix x;
  Matrix y;
  Noise noise;
};

// Vector f of y's row r is row index[r * fields + f] of `table`, where fields = y.width / table.width.
// Rows from `samples` on are padding: they have no indices, and become zeros.
struct Gather {
  ConstMatrix table;
  const std::uint32_t* index = nullptr;
  std::size_t samples = 0;
  Matrix y;
};

// What to make of the vectors, each `dim` wide, that lie end to end in a row.
enum class Pooling : std::uint8_t {
  kSum,       // Their sum: `dim` wide.
  kPairs,     // The sum of their elementwise products over all pairs: `dim` wide.
  kPairDots,  // The dot product of each pair (i, j), j < i, at column i (i - 1) / 2 + j.
  kMean,
  kMax,  // Elementwise, and NaN if any is. Those that tie share its gradient equally.
};

struct PoolVectors {
  Pooling pooling = Pooling::kSum;
  std::size_t dim = 0;
  ConstMatrix x;
  Matrix y;
};

struct PoolVectorsBackward {
  Pooling pooling = Pooling::kSum;
  std::size_t dim = 0;
  ConstMatrix x;
  ConstMatrix dy;
  Matrix dx;
};

// Vector i of y's row r is x(r, i) * weight[i].
struct ScaleVectors {
  ConstMatrix weight;  // [x.width, dim]
  ConstMatrix x;
  Matrix y;
};

struct ScaleVectorsBackward {
  ConstMatrix weight;
  std::size_t lane_rows = 0;
  ConstMatrix x;
  ConstMatrix dy;
  Matrix dx;  // Null data when it is not wanted.
  LaneGradients dweight;
};

// Each row of x becomes softmax(x + bias), in place, and the logarithm of its denominator goes to the one
// column of `log_sums`.
struct Softmax {
  Matrix x;
  const float* bias = nullptr;  // [x.width], or null.
  Matrix log_sums;
};

// counts[r] is how many elements of row r of x are at least limits[r % period]. x has at most 2^24 columns.
struct CountAtLeast {
  ConstMatrix x;
  const float* limits = nullptr;
  std::size_t period = 1;
  float* counts = nullptr;
};

enum class Objective : std::uint8_t {
  kLogistic,  // One logit; the label is 0 or 1.
  kSoftmax,   // A logit for each class; the label is the class's number.
  kSquared,   // (score - label)^2.
};

// losses[r] is sample r's loss, never negative, and dscores is its gradient times `gradient_scale`.
// Padding rows have no label and no loss, and get a zero gradient. For a softmax, dscores may be the scores.
struct Loss {
  Objective objective = Objective::kLogistic;
  ConstMatrix scores;
  const float* labels = nullptr;
  std::size_t samples = 0;
  float gradient_scale = 1;
  float* losses = nullptr;
  Matrix dscores;
  // For a softmax: a sample has this many runs of scores, each with its label, and their mean loss.
  std::size_t positions = 1;
  const float* weights = nullptr;  // If set, each sample's loss and gradient are multiplied by its own.

  LOCKSTEP_HOST_DEVICE float weight(std::size_t sample) const {
    return weights == nullptr ? 1 : weights[sample];
  }
};

}  // namespace lockstep::kernel
