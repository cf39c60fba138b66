#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "base/hash.h"
#include "base/numeric/philox.h"

namespace lockstep::data::sampling {

// A seeded permutation of [0, size) that stores no table: a Feistel network over the next power of two,
// applied again until the result is in range.
class Permutation {
 public:
  Permutation(std::uint64_t size, std::uint64_t key, std::uint64_t moment, std::uint32_t place = 0)
      : size_(size) {
    const auto bits = std::max(kFewestBits, static_cast<unsigned>(std::bit_width(size - 1)));
    low_bits_ = bits / 2;
    low_mask_ = (std::uint64_t{1} << low_bits_) - 1;
    high_mask_ = (std::uint64_t{1} << (bits - low_bits_)) - 1;
    for (std::uint32_t pair = 0; pair < keys_.size(); ++pair) {
      keys_[pair] = std::bit_cast<KeyPair>(numeric::philox(key, pair, place, moment));
    }
  }

  std::uint64_t operator()(std::uint64_t index) const {
    do {
      std::uint64_t low = index & low_mask_;
      std::uint64_t high = index >> low_bits_;
      for (const KeyPair& keys : keys_) {
        high ^= scatter(low + keys[0]) & high_mask_;
        low ^= scatter(high + keys[1]) & low_mask_;
      }
      index = high << low_bits_ | low;
    } while (index >= size_);
    return index;
  }

 private:
  using KeyPair = std::array<std::uint64_t, 2>;
  static constexpr unsigned kFewestBits = 8;  // Narrower halves mix badly.

  std::uint64_t size_;
  unsigned low_bits_;
  std::uint64_t low_mask_;
  std::uint64_t high_mask_;
  std::array<KeyPair, 3> keys_{};
};

}  // namespace lockstep::data::sampling
