#pragma once

#include <cstdint>
#include <string_view>

#include "base/arithmetic.h"
#include "base/hash.h"

namespace lockstep::numeric {

struct RandomWords {
  std::uint32_t word[4];  // Not std::array, which CUDA kernels cannot index.
};

inline constexpr int kPhiloxRounds = 10;
inline constexpr std::uint32_t kPhiloxMultiplier0 = 0xD2511F53;
inline constexpr std::uint32_t kPhiloxMultiplier1 = 0xCD9E8D57;
inline constexpr std::uint32_t kPhiloxKeyStep0 = 0x9E3779B9;
inline constexpr std::uint32_t kPhiloxKeyStep1 = 0xBB67AE85;

// Philox4x32-10 (Salmon and others, 2011): 128 random bits as a pure function of a key and a counter.
// The counter's words are (block, place, the low half of `moment`, its high half).
LOCKSTEP_HOST_DEVICE inline RandomWords philox(std::uint64_t key, std::uint32_t block, std::uint32_t place,
                                               std::uint64_t moment) {
  auto key0 = static_cast<std::uint32_t>(key);
  auto key1 = static_cast<std::uint32_t>(key >> 32U);
  RandomWords state{
      {block, place, static_cast<std::uint32_t>(moment), static_cast<std::uint32_t>(moment >> 32U)}};
  for (int round = 0; round < kPhiloxRounds; ++round) {
    const std::uint64_t product0 = std::uint64_t{kPhiloxMultiplier0} * state.word[0];
    const std::uint64_t product1 = std::uint64_t{kPhiloxMultiplier1} * state.word[2];
    state = {{static_cast<std::uint32_t>(product1 >> 32U) ^ state.word[1] ^ key0,
              static_cast<std::uint32_t>(product1),
              static_cast<std::uint32_t>(product0 >> 32U) ^ state.word[3] ^ key1,
              static_cast<std::uint32_t>(product0)}};
    key0 += kPhiloxKeyStep0;
    key1 += kPhiloxKeyStep1;
  }
  return state;
}

// The key of one purpose's stream, such as "shuffle" or "dropout/top.0".
inline std::uint64_t stream_key(std::uint64_t seed, std::string_view purpose) {
  return hash64(purpose, seed);
}

// Uniform in [-1, 1), exactly representable, so that every processor agrees.
LOCKSTEP_HOST_DEVICE inline float signed_unit(std::uint32_t word) {
  return static_cast<float>(static_cast<std::int32_t>(word) >> 8) * 0x1p-23F;
}

}  // namespace lockstep::numeric
