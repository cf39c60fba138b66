#include <algorithm>
#include <bit>
#include <cmath>

#include "base/numeric/philox.h"
#include "ops/kernels/reference/reference.h"

namespace lockstep::reference {
namespace {

using kernel::Function;
using std::size_t;

// To the nearest, and to even from halfway.
float rounded(float value, Precision precision) {
  if (precision == Precision::kFp32 || std::isnan(value)) return value;
  const unsigned lost = precision == Precision::kBf16 ? 16 : 13;
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return std::bit_cast<float>((bits + (1U << (lost - 1)) - 1 + (bits >> lost & 1U)) >> lost << lost);
}

kernel::Sloped gelu_of(Function function, float x) {
  return kernel::either_gelu(function == Function::kExactGelu, x);
}

float apply(Function function, float x) {
  if (function == Function::kRelu) return kernel::relu(x);
  if (function == Function::kSigmoid) return kernel::sigmoid(x);
  if (function == Function::kTanh) return kernel::hyperbolic_tangent(x);
  if (is_gelu(function)) return gelu_of(function, x).value;
  if (function == Function::kExp) return kernel::exponential(x);
  if (function == Function::kLog) return kernel::logarithm(x);
  if (function == Function::kSqrt) return std::sqrt(x);
  if (function == Function::kTruncate) return std::trunc(x);
  return x;
}

float apply_backward(Function function, float y, float dy) {
  if (function == Function::kRelu) return y > 0 ? dy : 0;
  if (function == Function::kSigmoid) return dy * kernel::sigmoid_slope(y);
  if (function == Function::kTanh) return dy * kernel::tangent_slope(y);
  return dy;
}

void softmax_loss(const kernel::Loss& args, size_t row) {
  const size_t classes = args.scores.width / args.positions;
  const auto positions = static_cast<float>(args.positions);
  const float scale = args.gradient_scale / positions * args.weight(row);
  args.losses[row] = row_sum(args.positions, [&](size_t position) {
    const float* scores = args.scores.row(row) + position * classes;
    float* dscores = args.dscores.row(row) + position * classes;
    const auto label = static_cast<size_t>(args.labels[row * args.positions + position]);
    const float largest = *std::max_element(scores, scores + classes);
    const auto share = [&](size_t c) { return kernel::decay(scores[c] - largest); };
    const float total = row_sum(classes, share);
    const float shortfall = largest - scores[label];
    for (size_t c = 0; c < classes; ++c) dscores[c] = share(c) * (scale / total);
    dscores[label] -= scale;
    return (kernel::logarithm(total) + shortfall) * args.weight(row) / positions;
  });
}

void scalar_loss(const kernel::Loss& args, size_t row) {
  const kernel::Sloped loss = args.objective == kernel::Objective::kLogistic
                                  ? kernel::logistic_loss(args.scores(row, 0), args.labels[row])
                                  : kernel::squared_loss(args.scores(row, 0), args.labels[row]);
  args.losses[row] = loss.value * args.weight(row);
  args.dscores(row, 0) = loss.slope * args.gradient_scale * args.weight(row);
}

}  // namespace

void run(const kernel::Linear& args) {
  const kernel::LinearWeights& weights = args.weights;
  const size_t inputs = weights.shape.inputs;
  const auto factor = [&](float value) { return rounded(value, weights.shape.precision); };
  fill(args.y, [&](size_t row, size_t out) {
    const float product = product_element(
        inputs, [&](size_t in) { return factor(args.x(row, in)); },
        [&](size_t in) { return factor(weights.weight[out * inputs + in]); });
    return weights.bias == nullptr ? product : product + weights.bias[out];
  });
  if (args.slopes.data != nullptr)
    fill(args.slopes,
         [&](size_t row, size_t out) { return gelu_of(args.activation, args.y(row, out)).slope; });
  run(kernel::Map{args.activation, args.y, args.y});
  run(kernel::Dropout{args.y, args.y, args.noise});
}

void run(const kernel::LinearBackward& args) {
  const kernel::LinearShape& shape = args.weights.shape;
  const auto factor = [&](float value) { return rounded(value, shape.precision); };
  const Matrix& dy = args.dy;
  if (args.activation == Function::kRelu) {
    fill(dy, [&](size_t row, size_t out) {
      return args.y(row, out) > 0 ? dy(row, out) * args.noise.keep_scale : 0.0F;
    });
  } else {
    run(kernel::Dropout{dy, dy, args.noise});
  }
  if (is_gelu(args.activation)) run(kernel::Combine{kernel::Operator::kMultiply, dy, args.slopes, dy});
  if (args.dx.data != nullptr) {
    fill(args.dx, [&](size_t row, size_t in) {
      return product_element(
          shape.outputs, [&](size_t out) { return factor(dy(row, out)); },
          [&](size_t out) { return factor(args.weights.weight[out * shape.inputs + in]); });
    });
  }
  for (size_t begin = 0, lane = 0; begin < dy.rows; begin += shape.lane_rows, ++lane) {
    const size_t end = begin + shape.lane_rows;
    const Matrix dweight = lane_matrix(args.dweight, lane, shape.outputs, shape.inputs);
    fill(dweight, [&](size_t out, size_t in) {
      const float product = product_element(
          shape.lane_rows, [&](size_t i) { return factor(dy(begin + i, out)); },
          [&](size_t i) { return factor(args.x(begin + i, in)); });
      return args.adds_to_dweight ? dweight(out, in) + product : product;
    });
    if (args.dbias.first == nullptr) continue;
    fill(lane_matrix(args.dbias, lane, 1, shape.outputs), [&](size_t, size_t out) {
      return column_sum(begin, end, [&](size_t row) { return dy(row, out); });
    });
  }
}

void run(const kernel::Map& args) {
  fill(args.y, [&](size_t row, size_t column) { return apply(args.function, args.x(row, column)); });
}

void run(const kernel::MapBackward& args) {
  fill(args.dx, [&](size_t row, size_t column) {
    if (is_gelu(args.function))
      return args.dy(row, column) * gelu_of(args.function, args.x(row, column)).slope;
    return apply_backward(args.function, args.y(row, column), args.dy(row, column));
  });
}

void run(const kernel::Combine& args) {
  fill(args.y, [&](size_t row, size_t column) {
    const float a = args.a(row, column);
    const float b = args.b.data == nullptr ? args.constant : args.b(row, column);
    if (args.op == kernel::Operator::kAdd) return a + b;
    if (args.op == kernel::Operator::kMultiply) return a * b;
    if (args.op == kernel::Operator::kSubtract) return a - b;
    if (args.op == kernel::Operator::kDivide) return a / b;
    if (args.op == kernel::Operator::kEqual) return a == b ? 1.0F : 0.0F;
    if (args.op == kernel::Operator::kLess) return a < b ? 1.0F : 0.0F;
    if (args.op == kernel::Operator::kLessEqual) return a <= b ? 1.0F : 0.0F;
    if (std::isnan(b)) return b;
    return args.op == kernel::Operator::kMin ? std::min(a, b) : std::max(a, b);
  });
}

void run(const kernel::Select& args) {
  fill(args.y, [&](size_t row, size_t column) {
    return args.condition(row, column) != 0 ? args.a(row, column) : args.b(row, column);
  });
}

void run(const kernel::BatchedProduct& args) {
  for (size_t i = 0; i < args.count; ++i) {
    fill(args.y[i], [&](size_t row, size_t column) {
      return product_element(
          args.depth(), [&](size_t k) { return args.a(i, row, k); },
          [&](size_t k) { return args.b(i, k, column); });
    });
  }
}

void run(const kernel::Rearrange& args) {
  const auto& [x, y, volumes, planes, rows, columns] = args;
  for (size_t v = 0; v < volumes.extent; ++v) {
    for (size_t p = 0; p < planes.extent; ++p) {
      for (size_t r = 0; r < rows.extent; ++r) {
        for (size_t c = 0; c < columns.extent; ++c) {
          y[v * volumes.y_step + p * planes.y_step + r * rows.y_step + c * columns.y_step] =
              x[v * volumes.x_step + p * planes.x_step + r * rows.x_step + c * columns.x_step];
        }
      }
    }
  }
}

void run(const kernel::Dropout& args) {
  const kernel::Noise& noise = args.noise;
  fill(args.y, [&](size_t row, size_t column) {
    if (noise.threshold == 0) return args.x(row, column);
    const size_t element = row % noise.rows_per_place * args.y.width + column;
    return noise.drops(noise.place(row), element) ? 0.0F : args.x(row, column) * noise.keep_scale;
  });
}

void run(const kernel::Softmax& args) {
  const size_t width = args.x.width;
  for (size_t row = 0; row < args.x.rows; ++row) {
    float* x = args.x.row(row);
    for (size_t c = 0; args.bias != nullptr && c < width; ++c) x[c] += args.bias[c];
    const float largest = *std::max_element(x, x + width);
    const float total = row_sum(width, [&](size_t c) { return kernel::decay(x[c] - largest); });
    for (size_t c = 0; c < width; ++c) x[c] = kernel::decay(x[c] - largest) * (1 / total);
    args.log_sums(row, 0) = kernel::logarithm(total) + largest;
  }
}

void run(const kernel::CountAtLeast& args) {
  for (size_t row = 0; row < args.x.rows; ++row) {
    const float limit = args.limits[row % args.period];
    args.counts[row] = row_sum(args.x.width, [&](size_t i) { return args.x(row, i) >= limit ? 1.0F : 0.0F; });
  }
}

void run(const kernel::Loss& args) {
  for (size_t row = 0; row < args.scores.rows; ++row) {
    if (row >= args.samples) {
      std::fill_n(args.dscores.row(row), args.dscores.width, 0.0F);
    } else if (args.objective == kernel::Objective::kSoftmax) {
      softmax_loss(args, row);
    } else {
      scalar_loss(args, row);
    }
  }
}

}  // namespace lockstep::reference
