#pragma once

#include <cstddef>

#include "ops/kernels/layer_kernels.h"

// Products whose left side has been through a ReLU, so that half of it or more is zero. They skip the zeros,
// which a library's dense kernels cannot. Each runs on the calling thread.
//
// A row's sum is in an order set by the zeros of its two neighbours as well as its own. That is fixed by the
// lane, so training repeats; prediction, where a row must not depend on others, does not use them.
namespace lockstep::cpu {

struct SparseLoops {
  // The floats that a right side of [depth, width] takes once packed.
  std::size_t (*packed_floats)(std::size_t depth, std::size_t width);
  // Packs `matrix`, or its transpose, as a right side.
  void (*pack)(ConstMatrix matrix, bool transpose, float* packed);
  // y = x packed, plus the bias unless it is null, then through a ReLU if asked.
  void (*multiply)(ConstMatrix x, const float* packed, const float* bias, bool relu, Matrix y);
  // All of a LinearBackward with a ReLU but dx, for matrices cut to one lane and to some of the outputs.
  void (*weight_gradient)(const kernel::LinearBackward& args);
};

const SparseLoops& sparse_loops();

}  // namespace lockstep::cpu
