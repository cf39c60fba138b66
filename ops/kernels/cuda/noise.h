#pragma once

#include <cstdint>

#include "base/numeric/philox.h"
#include "ops/kernels/cuda/octet.h"

namespace lockstep::gpu {

// Dropout inside a kernel. One draw decides an octet of a matrix that is `width` wide.
LOCKSTEP_DEVICE inline void drop(const kernel::Noise& noise, const Spot& spot, size_t width, Octet& octet) {
  if (noise.threshold == 0) return;
  const numeric::RandomWords words = numeric::philox(
      noise.key, noise.first_block(spot.row, width) + static_cast<std::uint32_t>(spot.column / kOctet),
      noise.place(spot.row), noise.step);
  for_octet([&](unsigned i) {
    const std::uint32_t half = (words.word[i / 2] >> (i % 2 * 16)) & 0xFFFFU;
    octet[i] = half < noise.threshold ? 0.0F : octet[i] * noise.keep_scale;
  });
}

}  // namespace lockstep::gpu
