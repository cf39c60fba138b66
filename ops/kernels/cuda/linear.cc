#include "ops/kernels/cuda/linear.h"

#include <algorithm>

namespace lockstep::gpu {
namespace {

using kernel::Function;

kernel::Elements rounded_view(void* memory, size_t rows, size_t width, Precision precision) {
  const auto element = precision == Precision::kBf16 ? kernel::Element::kBFloat16 : kernel::Element::kFloat32;
  return {memory, rows, width, round_up(width, kTensorAlignment / size_of(element)), element};
}

size_t bytes_of(const kernel::Elements& view) { return view.rows * view.stride * size_of(view.element); }

kernel::Elements packed_view(const kernel::LinearShape& shape, std::byte* memory) {
  return rounded_view(memory, shape.outputs, shape.inputs, shape.precision);
}

kernel::ConstElements weight_factor(const kernel::LinearWeights& weights) {
  const kernel::LinearShape& shape = weights.shape;
  if (shape.precision == Precision::kFp32) return {weights.weight, shape.outputs, shape.inputs, shape.inputs};
  return kernel::reading(packed_view(shape, weights.packed));
}

// A matrix as the products read it: itself, or room for a rounded copy.
struct Factor {
  Factor(const Launcher& gpu, ConstMatrix matrix, bool narrow, Precision precision)
      : view(stored(matrix, narrow)) {
    if (precision == Precision::kFp32 || narrow) return;
    copy = rounded_view(nullptr, matrix.rows, matrix.width, precision);
    memory = gpu.device.allocate_bytes(bytes_of(copy));
    copy.data = memory.data();
    view = kernel::reading(copy);
  }

  kernel::ConstElements view;
  kernel::Elements copy;
  Bytes memory;
};

Factor rounded_factor(const Launcher& gpu, ConstMatrix matrix, bool narrow, Precision precision) {
  Factor factor(gpu, matrix, narrow, precision);
  if (factor.copy.data != nullptr) gpu.octets(matrix, RoundCell{matrix, factor.copy});
  return factor;
}

// Products with a vector stay with our kernels. They are cheap, and nothing promises that the library's
// kernels for them add in the same order for any number of lanes.
bool has_vector(const Product& product) {
  return std::min({product.d.rows, product.d.columns, product.depth()}) <= 1;
}

void multiply_ourselves(const Launcher& gpu, const Product& product) {
  constexpr size_t kLongSum = 4 * kTeamSize;
  const size_t rows = product.lanes * product.d.columns;
  if (product.precision == Precision::kFp32 || product.narrow || product.a.transposed ||
      product.depth() < kLongSum)
    return gpu.cells(rows, product.d.rows, ProductCell{product});
  gpu.sums(rows, product.d.rows, product.depth(), ProductSeries{product});
}

bool has_aligned_result(const Product& product) {
  return is_aligned(product.d.data, kTensorAlignment) &&
         product.d.leading % (kTensorAlignment / sizeof(float)) == 0;
}

// For a product with an addend or a bias.
bool library_takes(const Launcher& gpu, const Product& product) {
  return product.precision != Precision::kFp32 && !has_vector(product) && has_aligned_result(product) &&
         is_aligned(product.addend, kTensorAlignment) && is_aligned(product.bias, kTensorAlignment) &&
         gpu.queue.takes(product);
}

// A result that is not aligned, or that the library cannot write narrow, goes through aligned floats. Their
// leading dimension follows from the result's, so an address never decides the algorithm.
void multiply(const Launcher& gpu, const Product& product) {
  if (has_vector(product)) return multiply_ourselves(gpu, product);
  if (product.precision == Precision::kFp32) return gpu.launch(TiledProduct{product});
  constexpr size_t kFloats = kTensorAlignment / sizeof(float);
  const Operand<float>& d = product.d;
  if (has_aligned_result(product)) {
    if (gpu.queue.takes(product)) return gpu.queue.multiply(product);
    if (!product.narrow) return multiply_ourselves(gpu, product);
  }
  Product staged = product;
  staged.narrow = false;
  staged.d.leading = round_up(d.leading, kFloats);
  staged.d.lane_stride = staged.d.leading * d.columns;
  const auto memory = gpu.device.allocate<float>(product.lanes * staged.d.lane_stride);
  staged.d.data = memory.data();
  if (gpu.queue.takes(staged)) {
    gpu.queue.multiply(staged);
  } else {
    multiply_ourselves(gpu, staged);
  }
  gpu.cells(product.lanes * d.columns, d.rows, CopyResultCell{staged.d, product});
}

// sums += the product, which product_into(matrix) gives for any matrix of that shape and stride.
template <class ProductInto>
void multiply_and_add(const Launcher& gpu, const Matrix& sums, const ProductInto& product_into) {
  Product adding = product_into(sums);
  adding.addend = sums.data;
  if (library_takes(gpu, adding)) return gpu.queue.multiply(adding);
  const auto memory = gpu.device.allocate<float>(sums.rows * sums.stride);
  const Matrix more{memory.data(), sums.rows, sums.width, sums.stride};
  multiply(gpu, product_into(more));
  gpu.octets(sums, CombineCell{{kernel::Operator::kAdd, sums, more, sums}});
}

// Has the library add the bias, and the residual if nothing comes between. `rest` is left with what remains
// to do. Its epilogues for activations are not used: some GPUs run them as a further kernel, which is slower
// than ours.
void multiply_with_epilogue(const Launcher& gpu, const kernel::Linear& args, kernel::ConstElements x,
                            ActivateCell& rest) {
  const auto product_into = [&](const kernel::Elements& y) {
    return forward_product(args.weights.shape, weight_factor(args.weights), x, y);
  };
  const kernel::Residual& residual = rest.residual;
  const bool adds_residual =
      residual.sum.data != nullptr && rest.only_adds() && residual.other.stride == residual.sum.stride;
  const bool spares_a_pass = residual.sum.data == nullptr && rest.only_adds();
  if (adds_residual || (rest.bias != nullptr && (spares_a_pass || rest.keeps_product()))) {
    Product product = product_into(adds_residual ? kernel::writing(residual.sum) : rest.product());
    const kernel::Elements bias = rounded_view(nullptr, 1, args.y.width, Precision::kBf16);
    const Bytes narrow_bias = gpu.device.allocate_bytes(product.narrow ? bytes_of(bias) : 0);
    product.addend = adds_residual ? residual.other.data : nullptr;
    product.bias = product.narrow ? static_cast<const void*>(narrow_bias.data()) : rest.bias;
    if (library_takes(gpu, product)) {
      const ConstMatrix floats{rest.bias, 1, bias.width, bias.width};
      if (product.narrow)
        gpu.octets(floats, RoundCell{floats, {narrow_bias.data(), 1, bias.width, bias.stride, bias.element}});
      rest.bias = nullptr;
      if (adds_residual) rest.residual = {};
      return gpu.queue.multiply(product);
    }
  }
  multiply(gpu, product_into(rest.product()));
}

}  // namespace

size_t packed_bytes(const kernel::LinearShape& shape) {
  constexpr size_t kKeepsTheNextAligned = 256;
  return shape.precision == Precision::kFp32
             ? 0
             : round_up(bytes_of(packed_view(shape, nullptr)), kKeepsTheNextAligned);
}

void pack_weights(const Launcher& gpu, const kernel::LinearWeights& weights) {
  const kernel::LinearShape& shape = weights.shape;
  const ConstMatrix weight{weights.weight, shape.outputs, shape.inputs, shape.inputs};
  if (shape.precision != Precision::kFp32)
    gpu.octets(weight, RoundCell{weight, packed_view(shape, weights.packed)});
}

void linear(const Launcher& gpu, const kernel::Linear& args) {
  if (args.y.rows == 0) return;
  const Factor x = rounded_factor(gpu, args.x, args.narrow.x, args.weights.shape.precision);
  const kernel::Elements y = stored(args.y, args.narrow.y);
  ActivateCell cell{y,          args.weights.bias, args.activation, stored(args.slopes, args.narrow.y),
                    args.noise, args.residual};
  multiply_with_epilogue(gpu, args, x.view, cell);
  if (!cell.only_adds() || cell.bias != nullptr || cell.residual.sum.data != nullptr)
    gpu.octets(args.y, cell);
}

void linear_backward(const Launcher& gpu, const kernel::LinearBackward& args) {
  if (args.dy.rows == 0) return;
  const kernel::LinearShape& shape = args.weights.shape;
  const kernel::Narrow& narrow = args.narrow;
  const Factor dy(gpu, args.dy, narrow.dy, shape.precision);
  const ActivateBackwardCell cell{stored(args.dy, narrow.dy),
                                  args.activation,
                                  stored(args.activation == Function::kRelu ? args.y : args.slopes, narrow.y),
                                  args.noise,
                                  dy.copy,
                                  args.spares_dy && !narrow.dy};
  if (cell.changes_dy() || dy.copy.data != nullptr || args.dbias.first != nullptr)
    gpu.lane_sums(args.dy, shape.lane_rows, cell, args.dbias);
  const auto input_gradient = [&](const Matrix& dx) {
    return input_gradient_product(shape, weight_factor(args.weights), dy.view, stored(dx, narrow.dx));
  };
  if (args.adds_to_dx) {
    multiply_and_add(gpu, args.dx, input_gradient);
  } else if (args.dx.data != nullptr) {
    multiply(gpu, input_gradient(args.dx));
  }
  const Factor x = rounded_factor(gpu, args.x, narrow.x, shape.precision);
  if (!args.adds_to_dweight)
    return multiply(gpu, weight_gradient_product(shape, x.view, dy.view, args.dweight));
  const Matrix sums{args.dweight.first, args.dy.rows / shape.lane_rows, shape.outputs * shape.inputs,
                    args.dweight.lane_stride};
  multiply_and_add(gpu, sums, [&](const Matrix& dweight) {
    return weight_gradient_product(shape, x.view, dy.view, {dweight.data, dweight.stride});
  });
}

// In column-major terms, y^T = b^T a^T.
void batched_product(const Launcher& gpu, const kernel::BatchedProduct& args) {
  if (args.count == 0) return;
  const auto factor = [](const kernel::MatrixBatch<const float>& batch) {
    return Operand<const void>{batch.first.data,   batch.first.width, batch.first.rows,
                               batch.first.stride, batch.step,        batch.transposed};
  };
  const Matrix& y = args.y.first;
  multiply(gpu,
           {factor(args.b), factor(args.a), {y.data, y.width, y.rows, y.stride, args.y.step}, args.count});
}

}  // namespace lockstep::gpu
