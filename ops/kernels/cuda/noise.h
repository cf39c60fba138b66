#pragma once

#include <cstdint>

#include "base/numeric/philox.h"
#include "ops/kernels/cuda/octet.h"

namespace lockstep::gpu {

// One draw decides an octet of a matrix that is `width` wide. Bit i says whether element i is dropped.
LOCKSTEP_DEVICE inline std::uint8_t dropped_bits(const kernel::Noise& noise, const Spot& spot, size_t width) {
  const numeric::RandomWords words = numeric::philox(
      noise.key, noise.first_block(spot.row, width) + static_cast<std::uint32_t>(spot.column / kOctet),
      noise.place(spot.row), noise.step);
  unsigned bits = 0;
  for_octet([&](unsigned i) {
    const std::uint32_t half = (words.word[i / 2] >> (i % 2 * 16)) & 0xFFFFU;
    bits |= half < noise.threshold ? 1U << i : 0;
  });
  return static_cast<std::uint8_t>(bits);
}

// Element i of an octet, or its gradient, after the dropout that `bits` decided.
LOCKSTEP_DEVICE inline float after_dropout(const kernel::Noise& noise, unsigned bits, size_t i, float value) {
  return (bits >> i & 1U) != 0 ? 0.0F : value * noise.keep_scale;
}

// Dropout inside a kernel.
LOCKSTEP_DEVICE inline void drop(const kernel::Noise& noise, const Spot& spot, size_t width, Octet& octet) {
  if (noise.threshold == 0) return;
  const unsigned bits = dropped_bits(noise, spot, width);
  for_octet([&](unsigned i) { octet[i] = after_dropout(noise, bits, i, octet[i]); });
}

}  // namespace lockstep::gpu
