#pragma once

#include <array>

#include "ops/kernels/cuda/octet.h"
#include "ops/kernels/cuda/tile.h"
#include "ops/kernels/element.h"
#include "ops/kernels/functions.h"
#include "ops/kernels/layer_kernels.h"

// A layer's products in cuBLAS's terms. It is column-major, so it sees each of our matrices transposed.
namespace lockstep::gpu {

// In bytes, of every column of a product in tf32 or bf16.
inline constexpr size_t kTensorAlignment = 16;

template <class T>
struct Operand {
  T* data = nullptr;
  size_t rows = 0;  // As stored, before `transposed` applies.
  size_t columns = 0;
  size_t leading = 0;      // Elements from one column to the next.
  size_t lane_stride = 0;  // 0 when the lanes share it.
  bool transposed = false;

  LOCKSTEP_HOST_DEVICE size_t index(size_t lane, size_t row, size_t column) const {
    return lane * lane_stride + (transposed ? row * leading + column : column * leading + row);
  }
};

// d = a b, for each lane. Only the library takes the addend and the bias.
struct Product {
  Operand<const void> a;  // Both are already rounded to the precision, and are floats unless it is bf16.
  Operand<const void> b;
  Operand<float> d;
  size_t lanes = 0;
  Precision precision = Precision::kFp32;
  bool narrow = false;            // d holds bf16.
  const float* addend = nullptr;  // If set, it lies as d does, and is added. It may be d. Neither is narrow.
  const void* bias = nullptr;     // If set, it has d's type, and is added to each column.

  LOCKSTEP_HOST_DEVICE size_t depth() const { return a.transposed ? a.rows : a.columns; }
  // All that the library may choose a lane's algorithm by.
  using Shape = std::array<size_t, 12>;
  Shape lane_shape() const {
    return {d.rows,       d.columns,         depth(),
            a.leading,    b.leading,         d.leading,
            a.transposed, b.transposed,      static_cast<size_t>(precision),
            narrow,       addend != nullptr, bias != nullptr};
  }
  LOCKSTEP_HOST_DEVICE float factor(const Operand<const void>& operand, size_t index) const {
    return precision == Precision::kBf16
               ? kernel::from_bfloat16(static_cast<const std::uint16_t*>(operand.data)[index])
               : static_cast<const float*>(operand.data)[index];
  }
  LOCKSTEP_HOST_DEVICE void put(size_t index, float result) const {
    stored(Matrix{d.data}, narrow).set(0, index, result);
  }
  LOCKSTEP_HOST_DEVICE float left(size_t lane, size_t row, size_t i) const {
    return factor(a, a.index(lane, row, i));
  }
  LOCKSTEP_HOST_DEVICE float right(size_t lane, size_t i, size_t column) const {
    return factor(b, b.index(lane, i, column));
  }
};

Product forward_product(const kernel::LinearShape& shape, kernel::ConstElements weight,
                        kernel::ConstElements x, kernel::Elements y);
Product input_gradient_product(const kernel::LinearShape& shape, kernel::ConstElements weight,
                               kernel::ConstElements dy, kernel::Elements dx);
Product weight_gradient_product(const kernel::LinearShape& shape, kernel::ConstElements x,
                                kernel::ConstElements dy, kernel::LaneGradients dweight);

// The sum of a(i) * b(i) in the order of a product, on one thread.
template <class A, class B>
LOCKSTEP_DEVICE float product_element(size_t depth, const A& a, const B& b) {
  float total = 0;
  for (size_t first = 0; first < depth; first += kernel::kBlockDepth) {
    const size_t end = first + kernel::kBlockDepth < depth ? first + kernel::kBlockDepth : depth;
    float chain = 0;
    for (size_t i = first; i < end; ++i) chain = kernel::fused(a(i), b(i), chain);
    total += chain;
  }
  return total;
}

// One element of a product. The cells' rows are d's columns, lane after lane.
struct ProductCell {
  Product product;

  LOCKSTEP_DEVICE void operator()(size_t lane_column, size_t row) const {
    const size_t lane = lane_column / product.d.columns;
    const size_t column = lane_column % product.d.columns;
    product.put(product.d.index(lane, row, column),
                product_element(
                    product.depth(), [&](size_t i) { return product.left(lane, row, i); },
                    [&](size_t i) { return product.right(lane, i, column); }));
  }
};

// The same with a team for each element, for a few long sums: the weight gradient of a single output.
// Its order is not a product's, so it is only for tf32 and bf16.
struct ProductSeries {
  static constexpr bool kTermsAdjoin = false;
  Product product;

  LOCKSTEP_DEVICE float term(size_t lane_column, size_t row, size_t i) const {
    const size_t lane = lane_column / product.d.columns;
    return product.left(lane, row, i) * product.right(lane, i, lane_column % product.d.columns);
  }
  LOCKSTEP_DEVICE float& total(size_t lane_column, size_t row) const {
    return product.d
        .data[product.d.index(lane_column / product.d.columns, row, lane_column % product.d.columns)];
  }
};

// Its cells are as a ProductCell's.
struct CopyResultCell {
  Operand<float> from;
  Product to;

  LOCKSTEP_DEVICE void operator()(size_t lane_column, size_t row) const {
    const size_t lane = lane_column / from.columns;
    const size_t column = lane_column % from.columns;
    to.put(to.d.index(lane, row, column), from.data[from.index(lane, row, column)]);
  }
};

// Rounds to bf16, or to tf32 in floats.
LOCKSTEP_DEVICE inline void store_factors(const kernel::Elements& to, const Spot& spot, Octet values) {
  if (to.element == kernel::Element::kFloat32) for_octet([&](unsigned i) { values[i] = to_tf32(values[i]); });
  store(to, spot, values);
}

struct RoundCell {
  ConstMatrix from;
  kernel::Elements to;

  LOCKSTEP_DEVICE void operator()(const Spot& spot) const { store_factors(to, spot, load(from, spot)); }
};

}  // namespace lockstep::gpu
