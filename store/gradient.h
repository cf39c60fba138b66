#pragma once

#include "base/numeric/exact_sum.h"
#include "base/parameter_slice.h"
#include "ops/kernels/kernels.h"
#include "store/tables/placement.h"

// What is done with a slice whose floats are on the device.
namespace lockstep {

// The measures of any slices that make up a gradient add up to the same.
struct GradientMeasures {
  numeric::ExactSum dense_squares;
  numeric::ExactSum table_squares;
  Hash128 fingerprint;  // Of its blocks, ids and bytes, if that was asked for.
  std::vector<numeric::ExactSum>
      group_squares;  // By optimizer group, as far as any has a share. The two above lack them.
};

GradientMeasures measure_gradient(Kernels& kernels, const WeightLayout& layout,
                                  const ParameterSlice& gradient, bool with_fingerprint);

// Weights that are all updated alike.
struct GroupPiece {
  DensePiece piece;
  std::size_t group = kNoGroup;
  bool decays = true;
};

std::vector<GroupPiece> by_group(const WeightLayout& layout, const DensePiece& piece);

// Element by element. `sums` grows as needed.
void add_squares(std::vector<numeric::ExactSum>& sums, std::span<const numeric::ExactSum> more);

// The rows whose ids fall in `slots`. If all do, nothing is copied.
TableRows rows_in(Kernels& kernels, const TableRows& rows, const tables::SlotSet& slots);

inline ParameterSlice downloaded(Device& device, ParameterSlice slice) {
  return with_floats(std::move(slice), [&](const Array<float>& floats) { return device.download(floats); });
}
inline ParameterSlice uploaded(Device& device, ParameterSlice slice) {
  return with_floats(std::move(slice), [&](const Array<float>& floats) { return device.upload(floats); });
}

}  // namespace lockstep
