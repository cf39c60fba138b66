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

inline void gather(const kernel::Gather& args, Range rows) {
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

inline void take(const kernel::Take& args, Range rows) {
  const std::size_t dim = args.shape.dim;
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    for (std::size_t pick = 0; pick < args.ids.width; ++pick) {
      const std::size_t source = args.shape.source(args.ids.row(r), pick);
      if (source == SIZE_MAX) {
        clear_row(args.y.row(r) + pick * dim, dim);
      } else if (dim == 1) {
        args.y(r, pick) = args.x(r, source);
      } else {
        copy_row(args.x.row(r) + source * dim, args.y.row(r) + pick * dim, dim);
      }
    }
  }
}

// The rows are those of dx.
inline void take_backward(const kernel::TakeBackward& args, Range rows) {
  const std::size_t dim = args.shape.dim;
  for (std::size_t r = rows.begin; r < rows.end; ++r) clear_row(args.dx.row(r), args.dx.width);
  for (std::size_t r = rows.begin * args.terms; r < rows.end * args.terms; ++r) {
    for (std::size_t pick = 0; pick < args.ids.width; ++pick) {
      const std::size_t source = args.shape.source(args.ids.row(r), pick);
      if (source == SIZE_MAX) continue;
      float* sum = args.dx.row(r / args.terms) + source * dim;
      const float* term = args.dy.row(r) + pick * dim;
      if (dim == 1) {  // A part of a vector is slow to load and store.
        *sum += *term;
      } else {
        across(dim, [&](auto at) { at.store(hn::Add(at.load(sum), at.load(term)), sum); });
      }
    }
  }
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
