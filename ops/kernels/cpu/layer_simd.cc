#include "ops/kernels/cpu/simd.h"
#include "ops/kernels/cpu/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/kernels/cpu/layer_simd.cc"
#include <hwy/foreach_target.h>

#include "ops/kernels/cpu/elementwise-inl.h"
#include "ops/kernels/cpu/interaction-inl.h"
#include "ops/kernels/cpu/lookup-inl.h"
#include "ops/kernels/cpu/loss-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

const LayerLoops* layer_table() {
  static constexpr LayerLoops kLoops{map,           map_backward,
                                     combine,       select,
                                     dropout,       gather,
                                     take,          take_backward,
                                     pool_vectors,  pool_vectors_backward,
                                     scale_vectors, scale_vectors_backward,
                                     softmax,       loss,
                                     activate,      activate_backward,
                                     sum_bands,     round_to_bf16};
  return &kLoops;
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

HWY_EXPORT(layer_table);
const LayerLoops& layer_loops() { return *HWY_DYNAMIC_DISPATCH(layer_table)(); }

}  // namespace lockstep::cpu
#endif
