#pragma once

// Include it before Highway. On x86 the loops are built for AVX-512, AVX2 and the baseline; the sets between
// them would add build time and nothing that these loops use.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE)
