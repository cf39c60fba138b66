#pragma once

#include <cstdint>

#include "base/numeric/philox.h"
#include "ops/kernels/cuda/octet.h"
#include "ops/kernels/update_rule.h"

// The GPU's kernels that move and update rows.
namespace lockstep::gpu {

LOCKSTEP_DEVICE inline float first_value(const kernel::RowInit& init, std::uint64_t id, size_t column) {
  if (init.scale == 0) return 0;
  const numeric::RandomWords words = numeric::philox(init.key, static_cast<std::uint32_t>(column / 4), 0, id);
  // Indexing the words at run time would move them out of registers.
  const std::uint64_t pair = column % 4 < 2 ? std::uint64_t{words.word[1]} << 32U | words.word[0]
                                            : std::uint64_t{words.word[3]} << 32U | words.word[2];
  return init.scale * numeric::signed_unit(static_cast<std::uint32_t>(pair >> (column % 2 * 32)));
}

struct ReadCell {
  kernel::ReadRows args;

  LOCKSTEP_DEVICE void operator()(size_t row, size_t column) const {
    if (args.live_rows != nullptr && row >= *args.live_rows) return;
    const float* stored = args.rows[row];
    args.y(row, column) = stored != nullptr ? stored[column] : first_value(args.init, args.ids[row], column);
  }
};

struct WriteCell {
  kernel::WriteRows args;

  LOCKSTEP_DEVICE void operator()(size_t row, size_t column) const {
    args.rows[row][column] = args.x(row, column);
  }
};

// One thread for a row, because the rule adds from left to right.
struct AccumulateRowCell {
  kernel::Update args;

  LOCKSTEP_DEVICE void operator()(size_t row, size_t /*column*/) const {
    if (args.rows[row] == nullptr) return;
    accumulate_row(args.step, args.gradients.row(row), args.rows[row], args.gradients.width,
                   args.state_stride);
  }
};

// The rule works on a copy of an octet's weights and states, in registers.
struct UpdateCell {
  kernel::Update args;

  template <class AnyRule>
  LOCKSTEP_DEVICE void update(const Spot& spot) const {
    constexpr unsigned kPlanes = 1 + AnyRule::kStates;
    float* row = args.rows[spot.row];
    const Octet gradients = load(args.gradients, spot);
    float copy[kPlanes * kOctet + 1] = {};
    LOCKSTEP_UNROLL
    for (unsigned plane = 0; plane < kPlanes; ++plane) {
      const Octet octet = load(row + plane * args.state_stride + spot.column, spot.count);
      for_octet([&](unsigned i) { copy[plane * kOctet + i] = octet[i]; });
    }
    if (AnyRule::kRowwise) copy[kOctet] = row[args.state_stride];
    for_octet([&](unsigned i) { kernel::update_weight<AnyRule>(args.step, gradients[i], copy, i, kOctet); });
    LOCKSTEP_UNROLL
    for (unsigned plane = 0; plane < kPlanes; ++plane) {
      Octet octet;
      for_octet([&](unsigned i) { octet[i] = copy[plane * kOctet + i]; });
      store(row + plane * args.state_stride + spot.column, spot.count, octet);
    }
  }

  LOCKSTEP_DEVICE void operator()(const Spot& spot) const {
    if (args.rows[spot.row] == nullptr) return;
    kernel::with_rule(args.step.rule, [&](auto rule) { update<decltype(rule)>(spot); });
  }
};

}  // namespace lockstep::gpu
