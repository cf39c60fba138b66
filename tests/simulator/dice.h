#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>

#include "actors/runtime.h"
#include "base/hash.h"

namespace lockstep::sim {

// Seeded choices (SplitMix64). The standard distributions would differ from one library to the next.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : state_(scatter(seed)) {}

  std::uint64_t next() { return scatter(state_ += 0x9e3779b97f4a7c15ULL); }
  std::uint64_t below(std::uint64_t bound) { return next() % bound; }
  // From `least` to `most`, both included.
  std::uint64_t between(std::uint64_t least, std::uint64_t most) { return least + below(most - least + 1); }
  bool one_in(std::uint64_t count) { return below(count) == 0; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  // Each doubling from `least` to `most` is about as likely as the next.
  Duration spread(Duration least, Duration most) {
    const auto floor = static_cast<std::uint64_t>(least.count());
    const auto ceiling = static_cast<std::uint64_t>(most.count());
    const std::uint64_t low = floor << below(std::bit_width(ceiling / floor));
    return Duration(between(low, std::min(2 * low, ceiling)));
  }

 private:
  std::uint64_t state_;
};

}  // namespace lockstep::sim
