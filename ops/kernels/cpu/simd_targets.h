#pragma once

// Include it before Highway. The loops are built for the baseline, and on x86 also for AVX2 and AVX-512.
// Other sets would add build time and nothing that these loops use.
#define HWY_DISABLED_TARGETS                                                                    \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_NEON | \
   HWY_NEON_BF16 | HWY_ALL_SVE)
