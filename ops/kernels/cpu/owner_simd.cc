#include "base/prefetch.h"
#include "ops/kernels/cpu/simd.h"
#include "ops/kernels/cpu/simd_targets.h"
#include "ops/kernels/update_rule.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/kernels/cpu/owner_simd.cc"
#include <hwy/foreach_target.h>

#include "ops/kernels/cpu/real-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

void measure(const kernel::Measure& args) {
  constexpr std::size_t kRowsAtOnce = 256;
  float terms[kRowsAtOnce];
  kernel::Measures measures;
  for (std::size_t first = 0; first < args.rows(); first += kRowsAtOnce) {
    const std::size_t count = HWY_MIN(kRowsAtOnce, args.rows() - first);
    for (std::size_t r = 0; r < count; ++r) {
      const float* row = args.x.row(first + r);
      terms[r] = args.x.width > 1
                     ? row_sum(args.x.width, [row](auto at) { return hn::Mul(at.load(row), at.load(row)); })
                     : *row * (args.of_losses ? 1 : *row);
    }
    measures.sum.add({terms, count});
    for (std::size_t r = first; r < first + count && !args.of_losses; ++r)
      measures.fingerprint += hash128(args.x.row(r), args.x.width * sizeof(float), args.seed(r));
  }
  *args.result = measures;
}

void new_row(kernel::RowInit init, std::uint64_t id, float* row, std::size_t width) {
  if (init.scale == 0) return clear_row(row, width);
  const hn::RebindToSigned<Floats> integers;
  HWY_ALIGN std::uint32_t words[4 * kWidth];
  across(width, [&](auto at) {
    const std::size_t offset = at.column % (4 * kWidth);
    if (offset == 0) philox_blocks(init.key, at.column / 4, 0, id, words);
    const auto top_bits = hn::ShiftRight<8>(hn::BitCast(integers, hn::Load(Words(), words + offset)));
    at.store(hn::Mul(splat(init.scale), hn::Mul(hn::ConvertTo(Floats(), top_bits), splat(0x1p-23F))), row);
  });
}

// Calls work(r) for each of the rows, whose first `floats` lie anywhere in memory or nowhere.
template <class Work>
HWY_INLINE void in_bursts(const float* const* addresses, Range rows, std::size_t floats, const Work& work) {
  constexpr std::size_t kBurstRows = 256;
  const std::size_t enough = HWY_MIN(floats, kFetchedFloats);
  for (std::size_t first = rows.begin; first < rows.end; first += kBurstRows) {
    const std::size_t end = HWY_MIN(first + kBurstRows, rows.end);
    for (std::size_t column = 0; column < enough; column += kLine) {
      for (std::size_t r = first; r < end; ++r) {
        if (addresses[r] != nullptr) prefetch_far(addresses[r] + column);
      }
    }
    for (std::size_t r = first; r < end; ++r) work(r);
  }
}

void read_rows(const kernel::ReadRows& args, Range rows) {
  const Matrix y = args.y;
  in_bursts(args.rows, rows, y.width, [&](std::size_t r) {
    if (args.rows[r] == nullptr) {
      new_row(args.init, args.ids[r], y.row(r), y.width);
    } else {
      across_table_row(y.width, [&](auto at) { at.store(at.load(args.rows[r]), y.row(r)); });
    }
  });
}

void write_rows(const kernel::WriteRows& args, Range rows) {
  for (std::size_t r = rows.begin; r < rows.end; ++r) copy_row(args.x.row(r), args.rows[r], args.x.width);
}

namespace rules {
#include "ops/kernels/update_rules-inl.h"
}  // namespace rules

// kernel::update_weight(), a vector at a time.
template <class AnyRule, class At>
HWY_INLINE void update_vector(const kernel::UpdateStep& step, const float* gradients, float* row,
                              std::size_t state_stride, At at) {
  Real state[AnyRule::kStates + 1];
  if constexpr (AnyRule::kRowwise) state[0] = row[state_stride];
  HWY_UNROLL(4)
  for (std::size_t k = 0; k != AnyRule::kStates; ++k) state[k] = at.load(row + (k + 1) * state_stride);
  const Real weight = rules::updated<AnyRule>(step, at.load(gradients), at.load(row), state);
  HWY_UNROLL(4)
  for (std::size_t k = 0; k != AnyRule::kStates; ++k) at.store(state[k].vector, row + (k + 1) * state_stride);
  at.store(weight.vector, row);
}

template <class ScalarRule, class VectorRule>
void update_by(const kernel::Update& shared_args, Range rows) {
  const kernel::Update args = shared_args;  // A copy that stores cannot alias.
  const std::size_t width = args.gradients.width;
  // A table's rows have their state beside them.
  const bool state_adjoins = (ScalarRule::kStates > 0 || ScalarRule::kRowwise) && args.state_stride == width;
  in_bursts(args.rows, rows, width + (state_adjoins ? 1 : 0), [&](std::size_t r) {
    float* row = args.rows[r];
    if (row == nullptr) return;
    const float* gradients = args.gradients.row(r);
    if (ScalarRule::kRowwise) kernel::accumulate_row(args.step, gradients, row, width, args.state_stride);
    if (width == 1) {
      // Neighbouring rows this narrow share a vector's span, where masked stores stall the next load.
      kernel::update_weight<ScalarRule>(args.step, *gradients, row, 0, args.state_stride);
      return;
    }
    across(width,
           [&](auto at) { update_vector<VectorRule>(args.step, gradients, row, args.state_stride, at); });
  });
}

template <class... ScalarRules, class... VectorRules>
void update_by_one_of(kernel::RuleList<ScalarRules...> /*scalar*/,
                      kernel::RuleList<VectorRules...> /*vector*/, const kernel::Update& args, Range rows) {
  static constexpr void (*kLoops[])(const kernel::Update&, Range) = {update_by<ScalarRules, VectorRules>...};
  kLoops[static_cast<std::size_t>(args.step.rule)](args, rows);
}

void update(const kernel::Update& args, Range rows) {
  update_by_one_of(kernel::rules::All(), rules::All(), args, rows);
}

const OwnerLoops* owner_table() {
  static constexpr OwnerLoops kLoops{measure, read_rows, write_rows, update};
  return &kLoops;
}

}  // namespace
}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

HWY_EXPORT(owner_table);
const OwnerLoops& owner_loops() { return *HWY_DYNAMIC_DISPATCH(owner_table)(); }

}  // namespace lockstep::cpu
#endif
