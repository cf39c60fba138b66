#pragma once

#include <cstddef>
#include <cstdint>

#include "base/hash.h"
#include "base/numeric/exact_sum.h"
#include "ops/kernels/matrix.h"

// The arguments of the kernels that reduce gradients and keep state. Each gives the reference's bits on every
// device. Pointers are the device's.
namespace lockstep::kernel {

struct Measures {
  numeric::ExactSum sum;  // Its digits may not have been carried.
  Hash128 fingerprint;
};

// Sums the rows' squared norms exactly. Each norm is a row sum; see order.h. The fingerprint is the sum of
// hash128() of each row, with the seed scatter(name ^ key). A row's key is its id, or else its number.
struct Measure {
  ConstMatrix x;
  Measures* result = nullptr;
  std::uint64_t name = 0;
  const std::uint64_t* ids = nullptr;
  std::uint64_t first_number = 0;
  const std::uint64_t* live_rows = nullptr;  // If set, only so many rows count.
  bool of_losses = false;                    // Then it sums the one column itself, and takes no fingerprint.

  LOCKSTEP_HOST_DEVICE std::size_t rows() const { return live_rows != nullptr ? *live_rows : x.rows; }
  LOCKSTEP_HOST_DEVICE std::uint64_t seed(std::size_t row) const {
    return scatter(name ^ (ids != nullptr ? ids[row] : first_number + row));
  }
};

// Element e of a new row is scale * signed_unit(philox(key, e / 4, 0, id).word[e % 4]), or +0 with no scale.
struct RowInit {
  std::uint64_t key = 0;
  float scale = 0;
};

// Row r of y is the y.width floats at rows[r] or, where that is null, the new row for ids[r].
struct ReadRows {
  const float* const* rows = nullptr;
  const std::uint64_t* ids = nullptr;
  RowInit init;
  Matrix y;
  const std::uint64_t* live_rows = nullptr;  // If set, the rows from so many on may be left alone.
};

// Copies row r of x to rows[r].
struct WriteRows {
  ConstMatrix x;
  float* const* rows = nullptr;
};

// A place in the list of rules that ends update_rules-inl.h.
enum class Rule : std::uint8_t {};

// One step of an optimizer, as plain numbers. update_rules-inl.h holds the arithmetic.
struct UpdateStep {
  Rule rule{};
  float clip_factor = 1;
  float weight_decay = 0;  // Added to the gradient, times the weight.
  float shrink = 1;        // Multiplies the weight first: decoupled decay.
  float rate = 0;
  float epsilon = 0;
  float decay1 = 0;  // Momentum, or Adam's first beta.
  float gain1 = 0;   // 1 - decay1, rounded from a double.
  float decay2 = 0;
  float gain2 = 0;
  float l1 = 0;  // FTRL's penalties, times the rate.
  float l2 = 0;
};

// Updates the weights at rows[r], which are distinct or null, from row r of `gradients`. The rule's k-th
// state for a weight lies k * state_stride floats after it; a row-wise rule has one, after the row's first
// weight.
struct Update {
  UpdateStep step;
  ConstMatrix gradients;
  float* const* rows = nullptr;
  std::size_t state_stride = 0;
};

}  // namespace lockstep::kernel
