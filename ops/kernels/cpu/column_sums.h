#pragma once

#include <functional>
#include <initializer_list>

#include "ops/kernels/cpu/simd.h"

namespace lockstep::cpu {

// Each lane's column sums, as order.h defines them. Threads call add_band(rows, band) for each band of the
// matrix's rows, which writes a row of totals for each of `sums` in turn. Null sums are dropped.
void column_sums(ConstMatrix matrix, std::size_t lane_rows, std::initializer_list<kernel::LaneGradients> sums,
                 const std::function<void(Range, float*)>& add_band);

}  // namespace lockstep::cpu
