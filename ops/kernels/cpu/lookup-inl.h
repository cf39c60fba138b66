// Compiled once for each instruction set, so the guard flips as Highway asks.
#if defined(LOCKSTEP_OPS_CPU_LOOKUP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_OPS_CPU_LOOKUP_INL_H
#undef LOCKSTEP_OPS_CPU_LOOKUP_INL_H
#else
#define LOCKSTEP_OPS_CPU_LOOKUP_INL_H
#endif

#include "ops/kernels/cpu/simd.h"
#include "ops/kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

inline void gather(const kernel::Gather& args, Rows rows) {
  const ConstMatrix table = args.table;
  const std::size_t fields = args.y.width / table.width;
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    float* y = args.y.row(r);
    if (r >= args.samples) {
      clear_row(y, args.y.width);
      continue;
    }
    const std::uint32_t* index = args.index + r * fields;
    if (table.width == 1) {
      for (std::size_t f = 0; f < fields; ++f) y[f] = table(index[f], 0);
      continue;
    }
    const std::uint32_t* next = r + 1 < args.samples ? index + fields : index;
    for (std::size_t f = 0; f < fields; ++f) {
      hwy::Prefetch(table.row(next[f]));
      copy_row(table.row(index[f]), y + f * table.width, table.width);
    }
  }
}

// Half of (sum^2 - squares) is the sum of the products over all pairs.
HWY_INLINE Vector pair_products(Vector sum, Vector squares) {
  return hn::Mul(splat(0.5F), hn::Sub(hn::Mul(sum, sum), squares));
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
