#pragma once

#include <cmath>

#include "ops/kernels/cuda/noise.h"
#include "ops/kernels/cuda/product.h"
#include "ops/kernels/functions.h"
#include "ops/kernels/layer_kernels.h"

// The GPU's kernels for activations, dropout and losses.
namespace lockstep::gpu {

// What follows a layer's product.
struct ActivateCell {
  kernel::Elements y;
  const float* bias = nullptr;
  kernel::Function activation = kernel::Function::kIdentity;
  kernel::Elements slopes;
  kernel::Noise noise;
  kernel::Residual residual;

  LOCKSTEP_HOST_DEVICE bool only_adds() const {
    return activation == kernel::Function::kIdentity && noise.threshold == 0 &&
           residual.rounded.data == nullptr;
  }
  // Narrow slopes are the product itself, which so need not be written twice.
  LOCKSTEP_HOST_DEVICE bool keeps_product() const {
    return slopes.data != nullptr && slopes.element != kernel::Element::kFloat32;
  }
  LOCKSTEP_HOST_DEVICE const kernel::Elements& product() const { return keeps_product() ? slopes : y; }

  LOCKSTEP_DEVICE void operator()(const Spot& spot) const {
    Octet values = load(product(), spot);
    if (bias != nullptr) values = plus(values, load(bias + spot.column, spot.count));
    if (bias != nullptr && keeps_product()) store(slopes, spot, values);
    if (activation == kernel::Function::kRelu)
      for_octet([&](unsigned i) { values[i] = kernel::relu(values[i]); });
    if (is_gelu(activation)) {
      Octet derivatives;
      for_octet([&](unsigned i) {
        const kernel::Sloped gelu =
            kernel::either_gelu(activation == kernel::Function::kExactGelu, values[i]);
        derivatives[i] = gelu.slope;
        values[i] = gelu.value;
      });
      if (slopes.data != nullptr && !keeps_product()) store(slopes, spot, derivatives);
    }
    drop(noise, spot, y.width, values);
    if (!store_sum(residual, spot, values) || activation == kernel::Function::kRelu) store(y, spot, values);
  }
};

// All that comes before a layer's backward products, in one pass: dy goes back through the dropout and the
// activation, is rounded for the products, and is summed for the bias.
struct ActivateBackwardCell {
  kernel::Elements dy;
  kernel::Function activation = kernel::Function::kIdentity;
  kernel::ConstElements kept;  // A ReLU's y, or a GELU's slopes.
  kernel::Noise noise;
  kernel::Elements rounded;  // Null data if the products read dy itself.
  bool spares_dy = false;    // Only with `rounded`.

  LOCKSTEP_HOST_DEVICE bool changes_dy() const {
    return activation != kernel::Function::kIdentity || noise.threshold > 0;
  }

  LOCKSTEP_DEVICE Octet operator()(const Spot& spot) const {
    Octet values = load(dy, spot);
    const Octet other = activation == kernel::Function::kIdentity ? Octet{} : load(kept, spot);
    if (activation == kernel::Function::kRelu) {
      for_octet([&](unsigned i) { values[i] = other[i] > 0 ? values[i] * noise.keep_scale : 0.0F; });
    } else {
      drop(noise, spot, dy.width, values);
    }
    if (is_gelu(activation)) {
      const bool is_exact = activation == kernel::Function::kExactGelu;
      const bool has_slopes = kept.element == kernel::Element::kFloat32;
      for_octet([&](unsigned i) {
        values[i] *= has_slopes ? other[i] : kernel::either_gelu(is_exact, other[i]).slope;
      });
    }
    if (changes_dy() && !spares_dy) store(dy, spot, values);
    if (rounded.data != nullptr) store_factors(rounded, spot, values);
    return values;
  }
};

struct DropoutCell {
  kernel::Dropout args;

  LOCKSTEP_DEVICE void operator()(const Spot& spot) const {
    Octet values = load(args.x, spot);
    drop(args.noise, spot, args.y.width, values);
    store(args.y, spot, values);
  }
};

struct MapCell {
  kernel::Map args;

  LOCKSTEP_DEVICE void operator()(const Spot& spot) const {
    using kernel::Function;
    Octet x = load(args.x, spot);
    if (args.function == Function::kRelu) for_octet([&](unsigned i) { x[i] = kernel::relu(x[i]); });
    if (args.function == Function::kSigmoid) for_octet([&](unsigned i) { x[i] = kernel::sigmoid(x[i]); });
    if (args.function == Function::kTanh)
      for_octet([&](unsigned i) { x[i] = kernel::hyperbolic_tangent(x[i]); });
    if (is_gelu(args.function))
      for_octet(
          [&](unsigned i) { x[i] = kernel::either_gelu(args.function == Function::kExactGelu, x[i]).value; });
    if (args.function == Function::kExp) for_octet([&](unsigned i) { x[i] = kernel::exponential(x[i]); });
    if (args.function == Function::kLog) for_octet([&](unsigned i) { x[i] = kernel::logarithm(x[i]); });
    if (args.function == Function::kSqrt) for_octet([&](unsigned i) { x[i] = sqrtf(x[i]); });
    if (args.function == Function::kTruncate) for_octet([&](unsigned i) { x[i] = truncf(x[i]); });
    store(args.y, spot, x);
  }
};

struct MapBackwardCell {
  kernel::MapBackward args;

  LOCKSTEP_DEVICE void operator()(const Spot& spot) const {
    using kernel::Function;
    Octet dy = load(args.dy, spot);
    if (is_gelu(args.function)) {
      const Octet x = load(args.x, spot);
      for_octet([&](unsigned i) {
        dy[i] *= kernel::either_gelu(args.function == Function::kExactGelu, x[i]).slope;
      });
    } else if (args.function != Function::kIdentity) {
      const Octet y = load(args.y, spot);
      if (args.function == Function::kRelu) for_octet([&](unsigned i) { dy[i] = y[i] > 0 ? dy[i] : 0.0F; });
      if (args.function == Function::kSigmoid)
        for_octet([&](unsigned i) { dy[i] *= kernel::sigmoid_slope(y[i]); });
      if (args.function == Function::kTanh)
        for_octet([&](unsigned i) { dy[i] *= kernel::tangent_slope(y[i]); });
    }
    store(args.dx, spot, dy);
  }
};

struct CombineCell {
  kernel::Combine args;

  LOCKSTEP_DEVICE void operator()(const Spot& spot) const {
    Octet a = load(args.a, spot);
    Octet b;
    for_octet([&](unsigned i) { b[i] = args.constant; });
    if (args.b.data != nullptr) b = load(args.b, spot);
    for_octet([&](unsigned i) { a[i] = combined(a[i], b[i]); });
    store(args.y, spot, a);
  }

  LOCKSTEP_DEVICE float combined(float a, float b) const {
    switch (args.op) {
      case kernel::Operator::kAdd:
        return a + b;
      case kernel::Operator::kMultiply:
        return a * b;
      case kernel::Operator::kSubtract:
        return a - b;
      case kernel::Operator::kDivide:
        return a / b;
      case kernel::Operator::kMin:
        return b < a || std::isnan(b) ? b : a;
      case kernel::Operator::kMax:
        return larger(a, b);
      case kernel::Operator::kLess:
        return a < b ? 1.0F : 0.0F;
      case kernel::Operator::kLessEqual:
        return a <= b ? 1.0F : 0.0F;
      case kernel::Operator::kEqual:
        break;
    }
    return a == b ? 1.0F : 0.0F;
  }
};

struct SelectCell {
  kernel::Select args;

  LOCKSTEP_DEVICE void operator()(size_t row, size_t column) const {
    args.y(row, column) = args.condition(row, column) != 0 ? args.a(row, column) : args.b(row, column);
  }
};

// The cells' rows are those of all planes and volumes.
struct RearrangeCell {
  kernel::Rearrange args;

  LOCKSTEP_DEVICE void operator()(size_t line, size_t column) const {
    const size_t row = line % args.rows.extent;
    const size_t plane = line / args.rows.extent % args.planes.extent;
    const size_t volume = line / args.rows.extent / args.planes.extent;
    args.y[volume * args.volumes.y_step + plane * args.planes.y_step + row * args.rows.y_step +
           column * args.columns.y_step] = args.x[volume * args.volumes.x_step + plane * args.planes.x_step +
                                                  row * args.rows.x_step + column * args.columns.x_step];
  }
};

// The objectives that have one score.
struct ScalarLossCell {
  kernel::Loss args;

  LOCKSTEP_DEVICE void operator()(size_t row, size_t /*column*/) const {
    if (row >= args.samples) {
      args.dscores(row, 0) = 0;
      return;
    }
    const kernel::Sloped loss = args.objective == kernel::Objective::kLogistic
                                    ? kernel::logistic_loss(args.scores(row, 0), args.labels[row])
                                    : kernel::squared_loss(args.scores(row, 0), args.labels[row]);
    args.losses[row] = loss.value * args.weight(row);
    args.dscores(row, 0) = loss.slope * args.gradient_scale * args.weight(row);
  }
};

LOCKSTEP_DEVICE inline float largest_of(const float* values, size_t first, size_t end, size_t step) {
  float largest = -INFINITY;
  for (size_t i = first; i < end; i += step) largest = fmaxf(largest, values[i]);
  return largest;
}

// A team for each row.
struct SoftmaxRows {
  struct Shared {
    TeamValues largest;
    TeamValues exponentials;
  };

  kernel::Softmax args;

  LOCKSTEP_HOST_DEVICE size_t tiles() const { return ceil_div(args.x.rows, kTeams); }

  template <class Block>
  LOCKSTEP_DEVICE void run(const Block& block, Shared& shared, size_t tile) const {
    const size_t width = args.x.width;
    const auto for_rows = [&](const auto& body) {
      block.phase([&](unsigned thread) {
        const size_t row = tile * kTeams + thread / kTeamSize;
        if (row < args.x.rows) body(row, thread / kTeamSize, thread % kTeamSize);
      });
    };
    const auto largest = [&](unsigned team) {
      return largest_of(shared.largest.value[team], 0, kTeamSize, 1);
    };

    for_rows([&](size_t row, unsigned team, unsigned member) {
      for (size_t column = member; args.bias != nullptr && column < width; column += kTeamSize)
        args.x(row, column) += args.bias[column];
      shared.largest.value[team][member] = largest_of(args.x.row(row), member, width, kTeamSize);
    });
    for_rows([&](size_t row, unsigned team, unsigned member) {
      const float shift = largest(team);
      float partial = 0;
      for (size_t column = member; column < width; column += kTeamSize)
        partial += args.x(row, column) = kernel::decay(args.x(row, column) - shift);
      shared.exponentials.value[team][member] = partial;
    });
    for_rows([&](size_t row, unsigned team, unsigned member) {
      const float total = shared.exponentials.sum(team);
      for (size_t column = member; column < width; column += kTeamSize) args.x(row, column) *= 1 / total;
      if (member == 0) args.log_sums(row, 0) = kernel::logarithm(total) + largest(team);
    });
  }
};

// A team for each run of scores: a position of a sample.
struct SoftmaxLoss {
  struct Shared {
    TeamValues largest;
    TeamValues exponentials;
  };

  kernel::Loss args;
  float* run_losses = nullptr;

  LOCKSTEP_HOST_DEVICE size_t classes() const { return args.scores.width / args.positions; }
  LOCKSTEP_HOST_DEVICE size_t tiles() const { return ceil_div(args.scores.rows * args.positions, kTeams); }

  template <class T>
  LOCKSTEP_DEVICE T* run_of(const MatrixView<T>& matrix, size_t run) const {
    return matrix.row(run / args.positions) + run % args.positions * classes();
  }

  LOCKSTEP_DEVICE void write(size_t run, unsigned member, float largest, float total) const {
    const auto label = static_cast<size_t>(args.labels[run]);
    const size_t sample = run / args.positions;
    const float scale = args.gradient_scale / static_cast<float>(args.positions) * args.weight(sample);
    const float factor = scale / total;
    const float* scores = run_of(args.scores, run);
    float* dscores = run_of(args.dscores, run);
    for (size_t column = member, end = classes(); column < end; column += kTeamSize) {
      const float score = scores[column];
      const float gradient = kernel::decay(score - largest) * factor;
      dscores[column] = column == label ? gradient - scale : gradient;
      if (column == label)
        run_losses[run] = (kernel::logarithm(total) + (largest - score)) * args.weight(sample);
    }
  }

  template <class Block>
  LOCKSTEP_DEVICE void run(const Block& block, Shared& shared, size_t tile) const {
    const size_t width = classes();
    const size_t labelled = args.samples * args.positions;
    const auto for_runs = [&](size_t begin, size_t end, const auto& body) {
      block.phase([&](unsigned thread) {
        const size_t run = tile * kTeams + thread / kTeamSize;
        if (run >= begin && run < end) body(run, thread / kTeamSize, thread % kTeamSize);
      });
    };
    const auto largest = [&](unsigned team) {
      return largest_of(shared.largest.value[team], 0, kTeamSize, 1);
    };

    for_runs(0, labelled, [&](size_t run, unsigned team, unsigned member) {
      shared.largest.value[team][member] = largest_of(run_of(args.scores, run), member, width, kTeamSize);
    });
    for_runs(0, labelled, [&](size_t run, unsigned team, unsigned member) {
      const float* scores = run_of(args.scores, run);
      const float shift = largest(team);
      float partial = 0;
      for (size_t column = member; column < width; column += kTeamSize)
        partial += kernel::decay(scores[column] - shift);
      shared.exponentials.value[team][member] = partial;
    });
    for_runs(0, labelled, [&](size_t run, unsigned team, unsigned member) {
      write(run, member, largest(team), shared.exponentials.sum(team));
    });
    for_runs(labelled, args.scores.rows * args.positions,
             [&](size_t run, unsigned /*team*/, unsigned member) {
               float* dscores = run_of(args.dscores, run);
               for (size_t column = member; column < width; column += kTeamSize) dscores[column] = 0;
             });
  }
};

struct CountSeries {
  static constexpr bool kTermsAdjoin = true;
  kernel::CountAtLeast args;

  LOCKSTEP_DEVICE float term(size_t row, size_t /*only*/, size_t column) const {
    return args.x(row, column) >= args.limits[row % args.period] ? 1.0F : 0.0F;
  }
  LOCKSTEP_DEVICE float& total(size_t row, size_t /*only*/) const { return args.counts[row]; }
};

struct MeanLossSeries {
  static constexpr bool kTermsAdjoin = true;
  SoftmaxLoss loss;

  LOCKSTEP_DEVICE float term(size_t sample, size_t /*only*/, size_t position) const {
    return loss.run_losses[sample * loss.args.positions + position] / static_cast<float>(loss.args.positions);
  }
  LOCKSTEP_DEVICE float& total(size_t sample, size_t /*only*/) const { return loss.args.losses[sample]; }
};

}  // namespace lockstep::gpu
