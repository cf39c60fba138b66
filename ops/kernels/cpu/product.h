#pragma once

#include <cstddef>
#include <functional>

#include "ops/kernels/cpu/simd.h"

// Matrix products in fp32, in the order of order.h. How they are cut up changes no bit.
namespace lockstep::cpu {

// One side of a product: a matrix, or its transpose.
struct Side {
  ConstMatrix stored;
  bool transposed = false;

  std::size_t rows() const { return transposed ? stored.width : stored.rows; }
  std::size_t width() const { return transposed ? stored.rows : stored.width; }
  Side part(Range rows, Range columns) const {
    return {transposed ? cut(stored, columns, rows) : cut(stored, rows, columns), transposed};
  }
};

// y = a b, plus the bias unless it is null, and then through a ReLU if asked.
struct Product {
  Side a;
  Side b;
  Matrix y;
  const float* packed_b = nullptr;  // If null, b is packed a piece at a time, as the product reaches it.
  const float* bias = nullptr;
  bool relu = false;
  bool sparse = false;       // A hint that a has many zeros.
  bool adds = false;         // The blocks' chains add to what y holds.
  bool is_b_finite = false;  // Whether that is known, so that zeros can be skipped without a look at b.
  // Hears of each part of y once it is final, while it is in the cache. Columns begin at a multiple of 8.
  std::function<void(Range rows, Range columns)> finish;
};

// Each runs on the calling thread.
struct ProductLoops {
  std::size_t (*packed_floats)(std::size_t depth, std::size_t width);
  void (*pack)(Side b, float* packed);
  // Some of the result. The columns begin at a multiple of kColumnsApart.
  void (*multiply)(const Product&, Range rows, Range columns);
};

inline constexpr std::size_t kColumnsApart = 128;

const ProductLoops& product_loops();

// All of the result, on the threads that are free.
void multiply(const Product& product);
void batched_product(const kernel::BatchedProduct& args);

}  // namespace lockstep::cpu
