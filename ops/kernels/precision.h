#pragma once

#include <cstdint>

namespace lockstep {

// What the factors of a matrix product are rounded to. Sums and weights are always fp32.
enum class Precision : std::uint8_t { kFp32, kTf32, kBf16 };

}  // namespace lockstep
