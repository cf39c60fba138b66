#pragma once

#include <cstdint>

#include "base/hash.h"
#include "ops/kernels/cuda/block.h"
#include "ops/kernels/element.h"

namespace lockstep::gpu {

// hash128() of some floats, which is XXH3 as its specification gives it. The library has no form for GPUs.
class RowHash {
 public:
  LOCKSTEP_DEVICE RowHash(const float* row, size_t width, std::uint64_t seed)
      : row_(row), bytes_(4 * width), seed_(seed) {}

  LOCKSTEP_DEVICE Hash128 operator()() const {
    if (bytes_ <= 8) return of_one_word();
    if (bytes_ <= 16) return of_two_words();
    return bytes_ <= 240 ? of_some_words() : of_stripes();
  }

 private:
  using Word = std::uint64_t;

  static constexpr Word kShortPrime1 = 0x9E3779B1;
  static constexpr Word kShortPrime2 = 0x85EBCA77;
  static constexpr Word kShortPrime3 = 0xC2B2AE3D;
  static constexpr Word kPrime1 = 0x9E3779B185EBCA87;
  static constexpr Word kPrime2 = 0xC2B2AE3D27D4EB4F;
  static constexpr Word kPrime3 = 0x165667B19E3779F9;
  static constexpr Word kPrime4 = 0x85EBCA77C2B2AE63;
  static constexpr Word kPrime5 = 0x27D4EB2F165667C5;
  static constexpr unsigned kSecretBytes = 192;
  static constexpr unsigned kStripeBytes = 64;

  // The word at any byte of the secret, whose even words have gained `shift` and whose odd ones have lost it.
  LOCKSTEP_DEVICE static Word secret(size_t byte, Word shift = 0) {
    static const Word kSecret[] = {
        0xbe4ba423396cfeb8, 0x1cad21f72c81017c, 0xdb979083e96dd4de, 0x1f67b3b7a4a44072, 0x78e5c0cc4ee679cb,
        0x2172ffcc7dd05a82, 0x8e2443f7744608b8, 0x4c263a81e69035e0, 0xcb00c391bb52283c, 0xa32e531b8b65d088,
        0x4ef90da297486471, 0xd8acdea946ef1938, 0x3f349ce33f76faa8, 0x1d4f0bc7c7bbdcf9, 0x3159b4cd4be0518a,
        0x647378d9c97e9fc8, 0xc3ebd33483acc5ea, 0xeb6313faffa081c5, 0x49daf0b751dd0d17, 0x9e68d429265516d3,
        0xfca1477d58be162b, 0xce31d07ad1b8f88f, 0x280416958f3acb45, 0x7e404bbbcafbd7af};
    const auto word = [&](size_t i) { return kSecret[i] + (i % 2 == 0 ? shift : 0 - shift); };
    const size_t bits = byte % 8 * 8;
    return bits == 0 ? word(byte / 8) : word(byte / 8) >> bits | word(byte / 8 + 1) << (64 - bits);
  }

  LOCKSTEP_DEVICE Word half(size_t byte) const { return kernel::same_bits<std::uint32_t>(row_[byte / 4]); }
  LOCKSTEP_DEVICE Word input(size_t byte) const { return half(byte) | half(byte + 4) << 32U; }

  LOCKSTEP_DEVICE static Hash128 product(Word a, Word b) {
    const auto whole = static_cast<__uint128_t>(a) * b;
    return {static_cast<Word>(whole), static_cast<Word>(whole >> 64U)};
  }
  LOCKSTEP_DEVICE static Word folded(Word a, Word b) {
    const Hash128 whole = product(a, b);
    return whole.low ^ whole.high;
  }
  LOCKSTEP_DEVICE static Word reversed(Word bytes) {
    Word result = 0;
    for (unsigned i = 0; i < 8; ++i) result = result << 8U | (bytes >> (8 * i) & 0xFFU);
    return result;
  }
  LOCKSTEP_DEVICE static Word avalanche(Word hash) {
    hash = (hash ^ hash >> 37U) * 0x165667919E3779F9;
    return hash ^ hash >> 32U;
  }

  LOCKSTEP_DEVICE Hash128 of_one_word() const {
    const Word seed = seed_ ^ reversed(seed_ & 0xFFFFFFFFU);
    const Word keyed = (half(0) | half(bytes_ - 4) << 32U) ^ ((secret(16) ^ secret(24)) + seed);
    Hash128 hash = product(keyed, kPrime1 + 4 * bytes_);
    hash.high += hash.low << 1U;
    hash.low ^= hash.high >> 3U;
    hash.low = (hash.low ^ hash.low >> 35U) * 0x9FB21C651E98DF25;
    return {hash.low ^ hash.low >> 28U, avalanche(hash.high)};
  }

  LOCKSTEP_DEVICE Hash128 of_two_words() const {
    const Word last = input(bytes_ - 8);
    Hash128 mixed = product(input(0) ^ last ^ ((secret(32) ^ secret(40)) - seed_), kPrime1);
    const Word keyed = last ^ ((secret(48) ^ secret(56)) + seed_);
    mixed.high += keyed + (keyed & 0xFFFFFFFFU) * (kShortPrime2 - 1);
    const Hash128 hash = product((mixed.low + ((bytes_ - 1) << 54U)) ^ reversed(mixed.high), kPrime2);
    return {avalanche(hash.low), avalanche(hash.high + mixed.high * kPrime2)};
  }

  // Takes in the 16 bytes at `one`, and those at `other`.
  LOCKSTEP_DEVICE void mix(Hash128& sums, size_t one, size_t other, size_t key, Word seed) const {
    const auto side = [&](Word sum, size_t own, size_t across, size_t at) {
      return (sum + folded(input(own) ^ (secret(at) + seed), input(own + 8) ^ (secret(at + 8) - seed))) ^
             (input(across) + input(across + 8));
    };
    sums = {side(sums.low, one, other, key), side(sums.high, other, one, key + 16)};
  }

  LOCKSTEP_DEVICE Hash128 of_some_words() const {
    Hash128 sums{bytes_ * kPrime1, 0};
    if (bytes_ <= 128) {
      for (size_t i = ceil_div(bytes_, 32); i-- > 0;) mix(sums, 16 * i, bytes_ - 16 * (i + 1), 32 * i, seed_);
    } else {
      LOCKSTEP_ROLLED
      for (size_t at = 0; at + 32 <= bytes_; at += 32) {
        mix(sums, at, at + 16, at < 128 ? at : at - 125, seed_);
        if (at == 96) sums = {avalanche(sums.low), avalanche(sums.high)};
      }
      mix(sums, bytes_ - 16, bytes_ - 32, 103, 0 - seed_);
    }
    return {avalanche(sums.low + sums.high),
            0 - avalanche(sums.low * kPrime1 + sums.high * kPrime4 + (bytes_ - seed_) * kPrime2)};
  }

  LOCKSTEP_DEVICE Hash128 of_stripes() const {
    constexpr size_t kStripesInABlock = (kSecretBytes - kStripeBytes) / 8;
    Word sums[8] = {kShortPrime3, kPrime1, kPrime2, kPrime3, kPrime4, kShortPrime2, kPrime5, kShortPrime1};
    const auto take = [&](size_t byte, size_t key) {
      LOCKSTEP_UNROLL
      for (size_t i = 0; i < 8; ++i) {
        const Word word = input(byte + 8 * i);
        const Word keyed = word ^ secret(key + 8 * i, seed_);
        sums[i ^ 1U] += word;
        sums[i] += (keyed & 0xFFFFFFFFU) * (keyed >> 32U);
      }
    };
    LOCKSTEP_ROLLED
    for (size_t stripe = 0; stripe < (bytes_ - 1) / kStripeBytes; ++stripe) {
      take(stripe * kStripeBytes, stripe % kStripesInABlock * 8);
      if ((stripe + 1) % kStripesInABlock != 0) continue;
      LOCKSTEP_UNROLL
      for (size_t i = 0; i < 8; ++i)
        sums[i] =
            (sums[i] ^ sums[i] >> 47U ^ secret(kSecretBytes - kStripeBytes + 8 * i, seed_)) * kShortPrime1;
    }
    take(bytes_ - kStripeBytes, kSecretBytes - kStripeBytes - 7);
    const auto merged = [&](Word hash, size_t key) {
      LOCKSTEP_UNROLL
      for (size_t i = 0; i < 8; i += 2)
        hash += folded(sums[i] ^ secret(key + 8 * i, seed_), sums[i + 1] ^ secret(key + 8 * i + 8, seed_));
      return avalanche(hash);
    };
    return {merged(bytes_ * kPrime1, 11), merged(~(bytes_ * kPrime2), kSecretBytes - kStripeBytes - 11)};
  }

  const float* row_;
  size_t bytes_;
  Word seed_;
};

}  // namespace lockstep::gpu
