#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "ops/kernels/matrix.h"
#include "ops/kernels/precision.h"

// Matrix products through oneDNN, each on the calling thread alone: with more, its sums change order.
// Models use them only in bf16. In fp32 they are the peer of our own.
namespace lockstep::cpu {

// oneDNN's version, and the instruction set that it has picked.
std::string product_library();

// Whether the processor has instructions for it. Emulation would be slower than fp32.
bool multiplies_bf16();

using HalfMatrix = MatrixView<std::uint16_t>;

// One side of a product, in fp32 or in bf16.
struct Factor {
  Factor(ConstMatrix matrix)
      : data(matrix.data), rows(matrix.rows), width(matrix.width), stride(matrix.stride) {}
  Factor(Matrix matrix) : Factor(ConstMatrix(matrix)) {}
  Factor(HalfMatrix matrix)
      : data(matrix.data),
        rows(matrix.rows),
        width(matrix.width),
        stride(matrix.stride),
        precision(Precision::kBf16) {}

  const void* data;
  std::size_t rows;
  std::size_t width;
  std::size_t stride;
  Precision precision = Precision::kFp32;
};

// The right side of a product, [depth, width], in the layout that oneDNN reads fastest.
struct PackedShape {
  std::size_t depth = 0;
  std::size_t width = 0;
  Precision precision = Precision::kFp32;
};

// A multiple of 64.
std::size_t packed_size(PackedShape shape);
// Element (k, n) is read from source[k * depth_stride + n * width_stride].
void pack(PackedShape shape, const float* source, std::size_t depth_stride, std::size_t width_stride,
          std::byte* packed);

// y = x packed, plus the bias unless it is null.
void multiply_packed(Factor x, const std::byte* packed, const float* bias, Matrix y);
// y = a^T b.
void multiply_transposed(Factor a, Factor b, Matrix y);

// Frees the code that oneDNN has generated for this thread's shapes.
void forget_products();

}  // namespace lockstep::cpu
