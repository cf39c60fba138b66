#include "ops/kernels/cpu/linear.h"

#include <array>

#include "base/bytes.h"
#include "devices/thread_pool.h"
#include "ops/kernels/cpu/product.h"
#include "ops/kernels/cpu/simd.h"
#include "ops/kernels/cpu/sparse_product.h"

namespace lockstep::cpu {
namespace {

using kernel::Function;

// Small enough that a tile's result is still in the cache for the loop that follows its product.
constexpr std::size_t kMostTileRows = 256;
constexpr std::size_t kBandOutputs = 256;
constexpr std::size_t kNarrow = 32;

// Each lane's rows, in tiles of nearly equal height.
class RowTiles {
 public:
  RowTiles(std::size_t rows, std::size_t lane_rows)
      : lane_rows_(lane_rows), lanes_(rows / lane_rows), per_lane_(ceil_div(lane_rows, kMostTileRows)) {}

  std::size_t count() const { return lanes_ * per_lane_; }
  Rows operator[](std::size_t tile) const { return {bound(tile), bound(tile + 1)}; }

 private:
  std::size_t bound(std::size_t tile) const { return tile * lane_rows_ / per_lane_; }

  std::size_t lane_rows_;
  std::size_t lanes_;
  std::size_t per_lane_;
};

// A matrix as products of some precision read it: itself, or a copy in bf16 that is made a part at a time.
class Operand {
 public:
  Operand(ConstMatrix source, Precision precision) : source_(source) {
    if (precision != Precision::kBf16) return;
    // An odd number of cache lines spreads a column over the cache's sets.
    constexpr std::size_t kLine = 32;
    const std::size_t stride = (ceil_div(source.width, kLine) | 1U) * kLine;
    room_ = Array<std::uint16_t>::allocate(source.rows * stride);
    rounded_ = {room_.data(), source.rows, source.width, stride};
  }

  void prepare(Rows rows, std::size_t column, std::size_t width) const {
    if (!room_.empty())
      layer_loops().round_to_bf16(cut(source_, rows, column, width), cut(rounded_, rows, column, width));
  }
  void prepare(Rows rows) const { prepare(rows, 0, source_.width); }

  Factor part(Rows rows, std::size_t column, std::size_t width) const {
    return room_.empty() ? Factor(cut(source_, rows, column, width))
                         : Factor(cut(rounded_, rows, column, width));
  }
  Factor part(Rows rows) const { return part(rows, 0, source_.width); }

 private:
  template <class View>
  static View cut(View view, Rows rows, std::size_t column, std::size_t width) {
    return view.row_range(rows.begin, rows.end).columns(column, width);
  }

  ConstMatrix source_;
  Array<std::uint16_t> room_;
  HalfMatrix rounded_;
};

// Skipping zeros pays once a result is wide enough to share each element between several vectors.
bool skips_zeros(bool rectified, PackedShape shape) {
  return rectified && shape.precision == Precision::kFp32 && shape.width >= 96 && shape.depth >= 16;
}

// The product of a layer's forward pass, or the one that gives dx, by whichever method suits its shape.
class WeightProduct {
 public:
  static WeightProduct forward(const kernel::LinearShape& shape) {
    return {{shape.inputs, shape.outputs, shape.precision}, shape.rectified_input, true};
  }
  static WeightProduct backward(const kernel::LinearShape& shape) {
    return {{shape.outputs, shape.inputs, shape.precision}, shape.rectified_output, false};
  }

  std::size_t packed_bytes() const {
    return sparse_ ? sizeof(float) * sparse_loops().packed_floats(shape_.depth, shape_.width)
                   : packed_size(shape_);
  }

  void pack(ConstMatrix weight, std::byte* room) const {
    if (sparse_) return sparse_loops().pack(weight, transposed_, reinterpret_cast<float*>(room));
    cpu::pack(shape_, weight.data, transposed_ ? 1 : weight.stride, transposed_ ? weight.stride : 1, room);
  }

  // Returns whether it went on to apply the ReLU, which some methods get for nothing.
  bool multiply(Factor x, const std::byte* room, const float* bias, bool relu, Matrix y) const {
    if (sparse_) {
      sparse_loops().multiply({static_cast<const float*>(x.data), x.rows, x.width, x.stride},
                              reinterpret_cast<const float*>(room), bias, relu, y);
    } else {
      multiply_packed(x, room, bias, y);
    }
    return sparse_ && relu;
  }

 private:
  WeightProduct(PackedShape shape, bool rectified, bool transposed)
      : shape_(shape), sparse_(skips_zeros(rectified, shape)), transposed_(transposed) {}

  PackedShape shape_;
  bool sparse_;
  bool transposed_;
};

// The forward product's weights come first.
std::byte* backward_room(const kernel::LinearWeights& weights) {
  return weights.packed + WeightProduct::forward(weights.shape).packed_bytes();
}

// The arguments for one lane and outputs [first, first + count).
kernel::LinearBackward band_of(kernel::LinearBackward args, std::size_t lane, std::size_t first,
                               std::size_t count) {
  const kernel::LinearShape& shape = args.weights.shape;
  const auto of_lane = [&](auto all) {
    return all.row_range(lane * shape.lane_rows, (lane + 1) * shape.lane_rows);
  };
  args.x = of_lane(args.x);
  args.dy = of_lane(args.dy).columns(first, count);
  if (args.activation == Function::kRelu) args.y = of_lane(args.y).columns(first, count);
  if (args.activation == Function::kGelu) args.slopes = of_lane(args.slopes).columns(first, count);
  args.dweight.first = args.dweight.of_lane(lane) + first * shape.inputs;
  if (args.dbias.first != nullptr) args.dbias.first = args.dbias.of_lane(lane) + first;
  return args;
}

// For one lane and a band of the outputs. On the way it takes dy back through the activation, and prepares
// it.
void weight_gradient(const kernel::LinearBackward& args, const Operand& all_x, const Operand& all_dy,
                     std::size_t lane, std::size_t first) {
  const kernel::LinearShape& shape = args.weights.shape;
  const Rows rows{lane * shape.lane_rows, (lane + 1) * shape.lane_rows};
  kernel::LinearBackward band = band_of(args, lane, first, std::min(kBandOutputs, shape.outputs - first));
  std::array<float, kBandOutputs> unused;
  if (band.dbias.first == nullptr) band.dbias.first = unused.data();
  std::fill_n(band.dbias.first, band.dy.width, 0.0F);
  if (skips_zeros(band.activation == Function::kRelu && shape.rectified_output,
                  {band.x.rows, band.x.width, shape.precision}))
    return sparse_loops().weight_gradient(band);
  layer_loops().mask_and_add(band, {0, band.dy.rows});
  all_dy.prepare(rows, first, band.dy.width);
  const Factor x = all_x.part(rows);
  const Factor dy = all_dy.part(rows, first, band.dy.width);
  const Matrix dweight = packed_matrix(band.dweight.first, dy.width, x.width);
  if (x.width >= kNarrow || dy.width <= x.width) return multiply_transposed(dy, x, dweight);
  // oneDNN copies its left side and spreads its right across vectors, so the narrow one goes on the left.
  std::array<float, kNarrow * kBandOutputs> room;
  const Matrix turned = packed_matrix(room.data(), dweight.width, dweight.rows);
  multiply_transposed(x, dy, turned);
  for (std::size_t output = 0; output < dweight.rows; ++output) {
    for (std::size_t input = 0; input < dweight.width; ++input)
      dweight(output, input) = turned(input, output);
  }
}

}  // namespace

std::size_t packed_bytes(const kernel::LinearShape& shape) {
  return WeightProduct::forward(shape).packed_bytes() +
         (shape.input_gradient ? WeightProduct::backward(shape).packed_bytes() : 0);
}

void pack_weights(const kernel::LinearWeights& weights) {
  const kernel::LinearShape& shape = weights.shape;
  const ConstMatrix weight{weights.weight, shape.outputs, shape.inputs, shape.inputs};
  WeightProduct::forward(shape).pack(weight, weights.packed);
  if (shape.input_gradient) WeightProduct::backward(shape).pack(weight, backward_room(weights));
}

void linear(const kernel::Linear& args) {
  const RowTiles tiles(args.y.rows, args.weights.shape.lane_rows);
  const WeightProduct product = WeightProduct::forward(args.weights.shape);
  parallel_for(tiles.count(), [&](std::size_t tile) {
    const Rows rows = tiles[tile];
    const Operand x(args.x.row_range(rows.begin, rows.end), args.weights.shape.precision);
    const Rows all{0, rows.end - rows.begin};
    x.prepare(all);
    kernel::Linear rest = args;
    if (product.multiply(x.part(all), args.weights.packed, args.weights.bias,
                         args.activation == Function::kRelu, args.y.row_range(rows.begin, rows.end)))
      rest.activation = Function::kIdentity;
    layer_loops().activate(rest, rows);
  });
}

void linear_backward(const kernel::LinearBackward& args) {
  const kernel::LinearShape& shape = args.weights.shape;
  const RowTiles tiles(args.dy.rows, shape.lane_rows);
  const Operand x(args.x, shape.precision);
  const Operand dy(args.dy, shape.precision);
  const bool draws = args.noise.threshold > 0 && args.activation != Function::kRelu;
  if (draws || shape.precision != Precision::kFp32) {
    parallel_for(tiles.count(), [&](std::size_t tile) {
      x.prepare(tiles[tile]);
      if (draws) layer_loops().dropout({args.dy, args.dy, args.noise}, tiles[tile]);
    });
  }
  const std::size_t bands = ceil_div(shape.outputs, kBandOutputs);
  parallel_for(args.dy.rows / shape.lane_rows * bands, [&](std::size_t task) {
    weight_gradient(args, x, dy, task / bands, task % bands * kBandOutputs);
  });
  if (args.dx.data == nullptr) return;

  const WeightProduct product = WeightProduct::backward(shape);
  const std::byte* room = backward_room(args.weights);
  parallel_for(tiles.count(), [&](std::size_t tile) {
    const Rows rows = tiles[tile];
    product.multiply(dy.part(rows), room, nullptr, false, args.dx.row_range(rows.begin, rows.end));
  });
}

}  // namespace lockstep::cpu
