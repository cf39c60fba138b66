#pragma once

#include "base/numeric/exact_sum.h"
#include "base/parameter_slice.h"
#include "ops/kernels/kernels.h"
#include "store/tables/id_groups.h"
#include "store/tables/placement.h"

// What is done with a slice whose floats are on the device.
namespace lockstep {

// The measures of any slices that make up a gradient add up to the same.
struct GradientMeasures {
  numeric::ExactSum dense_squares;
  numeric::ExactSum table_squares;
  Hash128 fingerprint;  // Of its blocks, ids and bytes.
  // By optimizer group, as far as any has a share. The two sums above lack them.
  std::vector<numeric::ExactSum> group_squares;
  numeric::ExactSum loss;

  GradientMeasures& operator+=(const GradientMeasures& other);
};

// The gradient of all of a step's lanes, on a GPU that alone knows its ids.
struct ResidentGradient {
  ParameterSlice floats;                 // Its tables have no ids, and a row for each of the ids' places.
  std::vector<tables::ResidentIds> ids;  // By table.
};

// Measures that a device is taking. All come back with one download.
class Measurement {
 public:
  // `ids` are for a resident gradient, and `losses` has each sample's.
  Measurement(Kernels& kernels, const WeightLayout& layout, const ParameterSlice& gradient,
              std::span<const tables::ResidentIds> ids = {}, const Array<float>& losses = {});

  const Bytes& on_device() const { return results_.bytes(); }
  GradientMeasures read(const Bytes& on_host) const;

 private:
  struct Part {
    kernel::Measure args;
    numeric::ExactSum GradientMeasures::* sum = nullptr;
    std::size_t group = kNoGroup;  // If it has one, its sum goes there.
  };

  std::vector<Part> parts_;
  Array<kernel::Measures> results_;
};

GradientMeasures measure_gradient(Kernels& kernels, const WeightLayout& layout,
                                  const ParameterSlice& gradient);

// Weights that are all updated alike.
struct GroupPiece {
  DensePiece piece;
  std::size_t group = kNoGroup;
  bool decays = true;
};

std::vector<GroupPiece> by_group(const WeightLayout& layout, const DensePiece& piece);

// The rows whose ids fall in `slots`. If all do, nothing is copied.
TableRows rows_in(Kernels& kernels, const TableRows& rows, const tables::SlotSet& slots);

inline ParameterSlice downloaded(Device& device, ParameterSlice slice) {
  return with_floats(std::move(slice), [&](const Array<float>& floats) { return device.download(floats); });
}
inline ParameterSlice uploaded(Device& device, ParameterSlice slice) {
  return with_floats(std::move(slice), [&](const Array<float>& floats) { return device.upload(floats); });
}

}  // namespace lockstep
