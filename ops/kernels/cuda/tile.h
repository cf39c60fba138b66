#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "ops/kernels/cuda/octet.h"
#include "ops/kernels/precision.h"

#ifdef __CUDACC__
#include <cuda_pipeline_primitives.h>
#endif

// Products of square tiles in shared memory, on the tensor cores unless they are fp32. Each of a block's
// eight warps keeps 16 x 32 of the result in registers.
namespace lockstep::gpu {

inline constexpr unsigned kTileSize = 64;
inline constexpr unsigned kWarpSize = 32;

// To the nearest, and to even from halfway. The tensor cores would cut the bits off.
LOCKSTEP_DEVICE inline float to_tf32(float value) {
  const auto bits = kernel::same_bits<std::uint32_t>(value);
  if ((bits & 0x7FFFFFFFU) > 0x7F800000U) return kernel::same_bits<float>(bits | 0x400000U);
  return kernel::same_bits<float>((bits + 0xFFFU + (bits >> 13U & 1U)) >> 13U << 13U);
}

// One thread's share of a result, as the instruction mma.m16n8 lays it out, four times side by side.
struct TileSums {
  static constexpr unsigned kCount = 16;
  static constexpr unsigned kRows = 2;
  static constexpr unsigned kSharers = 8;  // The threads that have some of one row.

  float value[kCount] = {};

  LOCKSTEP_DEVICE static unsigned first_row(unsigned thread) { return thread / kWarpSize / 2 * 16; }
  LOCKSTEP_DEVICE static unsigned first_column(unsigned thread) { return thread / kWarpSize % 2 * 32; }
  // Which of the thread's two rows value i lies in.
  LOCKSTEP_DEVICE static unsigned half(unsigned i) { return i / 2 % 2; }
  LOCKSTEP_DEVICE static unsigned row(unsigned thread, unsigned half) {
    return first_row(thread) + thread % kWarpSize / 4 + 8 * half;
  }
  LOCKSTEP_DEVICE static unsigned column(unsigned thread, unsigned i) {
    return first_column(thread) + i / 4 * 8 + thread % 4 * 2 + i % 2;
  }
  LOCKSTEP_DEVICE static unsigned sharer(unsigned thread) { return thread / kWarpSize % 2 * 4 + thread % 4; }
};

// One thread's registers for those four instructions.
struct Fragments {
  std::uint32_t a[4];
  std::uint32_t b[4][2];
};

struct alignas(8) FloatPair {
  float first;
  float second;
};

LOCKSTEP_DEVICE inline void store_pair(float* to, bool both, float first, float second) {
  if (both && is_aligned(to, sizeof(FloatPair))) return write_aligned(to, FloatPair{first, second});
  to[0] = first;
  if (both) to[1] = second;
}

LOCKSTEP_DEVICE inline void store_pair(std::uint16_t* to, bool both, float first, float second) {
  const std::uint32_t pair = bfloat16_pair(first, second);
  if (both && is_aligned(to, sizeof pair)) return write_aligned(to, pair);
  to[0] = static_cast<std::uint16_t>(pair);
  if (both) to[1] = static_cast<std::uint16_t>(pair >> 16U);
}

// Up to a tile's worth of a matrix of floats, or if it is narrow of bf16.
template <class Byte>
struct Patch {
  Byte* first = nullptr;
  size_t row_bytes = 0;
  unsigned rows = 0;
  unsigned columns = 0;
  bool narrow = false;

  LOCKSTEP_DEVICE unsigned element_bytes() const { return narrow ? 2 : 4; }
  LOCKSTEP_DEVICE std::conditional_t<std::is_const_v<Byte>, const void, void>* at(unsigned row,
                                                                                  unsigned column) const {
    return first + row * row_bytes + size_t{column} * element_bytes();
  }
};

// Starts a copy of 16 bytes to shared memory, which the thread must await before its phase ends.
LOCKSTEP_DEVICE inline void start_copy(void* shared, const void* global) {
#ifdef __CUDA_ARCH__
  __pipeline_memcpy_async(shared, global, sizeof(Words));
#else
  write_aligned(shared, read_aligned<Words>(global));
#endif
}

LOCKSTEP_DEVICE inline void await_copies() {
#ifdef __CUDA_ARCH__
  __pipeline_commit();
  __pipeline_wait_prior(0);
#endif
}

// The instruction ldmatrix: a warp reads four 8 x 8 matrices of bf16 from shared memory, of which thread t
// names row t % 8 of matrix t / 8. From each, thread t gets pair t % 4 of row t / 4, or with kTransposed of
// that column.
template <bool kTransposed, class RowOf>
LOCKSTEP_DEVICE Words load_matrices(unsigned thread, const RowOf& row_of) {
  Words words{};
#ifdef __CUDA_ARCH__
  const auto row = static_cast<unsigned>(__cvta_generic_to_shared(row_of(thread)));
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(words.word[0]), "=r"(words.word[1]), "=r"(words.word[2]), "=r"(words.word[3])
                 : "r"(row)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(words.word[0]), "=r"(words.word[1]), "=r"(words.word[2]), "=r"(words.word[3])
                 : "r"(row)
                 : "memory");
  }
#else
  if (!is_aligned(row_of(thread))) __builtin_trap();
  for (unsigned i = 0; i < kOctet; ++i) {
    const unsigned along = thread % 4 * 2 + i % 2;
    const std::uint32_t element =
        kTransposed ? row_of(i / 2 * 8 + along)[thread / 4] : row_of(i / 2 * 8 + thread / 4)[along];
    words.word[i / 2] |= element << (i % 2 * 16);
  }
#endif
  return words;
}

template <Precision kPrecision>
struct Tile {
  static constexpr bool kPacked = kPrecision == Precision::kBf16;
  static constexpr unsigned kPerWord = kPacked ? 2 : 1;

  // Four spare words spread the rows over the memory banks.
  alignas(16) std::conditional_t<kPacked, std::uint16_t, float> value[kTileSize][kTileSize + 4 * kPerWord];

  LOCKSTEP_DEVICE static float rounded(float factor) {
    return kPrecision == Precision::kTf32 ? to_tf32(factor) : factor;
  }

  LOCKSTEP_DEVICE void fill_octet(unsigned row, unsigned column, const Patch<const std::byte>& patch) {
    Octet octet;
    if (row < patch.rows && column < patch.columns) {
      const unsigned count = spot_at(row, column, patch.columns).count;
      const void* from = patch.at(row, column);
      if (patch.narrow && count == kOctet && is_aligned(from)) return start_copy(&value[row][column], from);
      octet = patch.narrow ? load(static_cast<const std::uint16_t*>(from), count)
                           : load(static_cast<const float*>(from), count);
    }
    if constexpr (kPacked) {
      write_aligned(&value[row][column], words_of<kernel::Element::kBFloat16>(octet.value));
    } else {
      for_octet([&](unsigned i) { octet[i] = rounded(octet[i]); });
      write_aligned(&value[row][column], words_of<kernel::Element::kFloat32>(octet.value));
      write_aligned(&value[row][column + 4], words_of<kernel::Element::kFloat32>(octet.value + 4));
    }
  }

  // One thread's part of the copy; await_copies() completes it. Zeros follow the
  // patch as far as an instruction's depth reaches.
  LOCKSTEP_DEVICE void fill(unsigned thread, const Patch<const std::byte>& patch) {
    constexpr unsigned kRowOctets = kTileSize / kOctet;
    const unsigned column = thread % kRowOctets * kOctet;
    if (column >= round_up(patch.columns, 16)) return;
    LOCKSTEP_ROLLED
    for (unsigned row = thread / kRowOctets; row < round_up(patch.rows, 16);
         row += kBlockThreads / kRowOctets)
      fill_octet(row, column, patch);
  }

  LOCKSTEP_DEVICE void take(unsigned thread, const TileSums& sums) {
    LOCKSTEP_UNROLL
    for (unsigned i = 0; i < TileSums::kCount; i += 2) {
      auto* pair = &value[TileSums::row(thread, TileSums::half(i))][TileSums::column(thread, i)];
      if constexpr (kPacked) {
        write_aligned(pair, bfloat16_pair(sums.value[i], sums.value[i + 1]));
      } else {
        write_aligned(pair, FloatPair{rounded(sums.value[i]), rounded(sums.value[i + 1])});
      }
    }
  }

  // A thread's registers for the four parts of 16 lines of a factor, from `depth` on. A line is a row, or
  // with kDown a column. Part i has the later 8 lines if i has the bit kLaterLines, and the later half of the
  // depth if it has the other bit.
  template <bool kDown, unsigned kLaterLines>
  LOCKSTEP_DEVICE Words parts(unsigned thread, unsigned line, unsigned depth) const {
    const auto line_of = [&](unsigned part) { return line + ((part & kLaterLines) != 0 ? 8 : 0); };
    const auto depth_of = [&](unsigned part) {
      return depth + ((part & ~kLaterLines) != 0 ? 4 * kPerWord : 0);
    };
    if constexpr (kPacked) {
      return load_matrices<kDown>(thread % kWarpSize, [&](unsigned t) {
        return kDown ? &value[depth_of(t / 8) + t % 8][line_of(t / 8)]
                     : &value[line_of(t / 8) + t % 8][depth_of(t / 8)];
      });
    } else {
      Words words{};
      LOCKSTEP_UNROLL
      for (unsigned part = 0; part < 4; ++part) {
        const unsigned own_line = line_of(part) + thread % kWarpSize / 4;
        const unsigned own_depth = depth_of(part) + thread % 4;
        words.word[part] =
            kernel::same_bits<std::uint32_t>(kDown ? value[own_depth][own_line] : value[own_line][own_depth]);
      }
      return words;
    }
  }
};

LOCKSTEP_DEVICE inline void store(unsigned thread, const TileSums& sums, const Patch<std::byte>& patch) {
  LOCKSTEP_UNROLL
  for (unsigned i = 0; i < TileSums::kCount; i += 2) {
    const unsigned row = TileSums::row(thread, TileSums::half(i));
    const unsigned column = TileSums::column(thread, i);
    if (row >= patch.rows || column >= patch.columns) continue;
    const bool both = column + 1 < patch.columns;
    if (patch.narrow) {
      store_pair(static_cast<std::uint16_t*>(patch.at(row, column)), both, sums.value[i], sums.value[i + 1]);
    } else {
      store_pair(static_cast<float*>(patch.at(row, column)), both, sums.value[i], sums.value[i + 1]);
    }
  }
}

struct Extents {
  unsigned rows = 0;
  unsigned columns = 0;
  unsigned depth = 0;
};

// Adds to sums(m, n) the dot product of line m of a and line n of b. Sums beyond the extents may become
// anything.
template <bool kADown, bool kBDown, Precision kPrecision, class Block, class Own>
LOCKSTEP_DEVICE void add_product(const Block& block, Own& sums, const Tile<kPrecision>& a,
                                 const Tile<kPrecision>& b, Extents extents) {
  const auto is_used = [&](unsigned thread) {
    return TileSums::first_row(thread) < extents.rows && TileSums::first_column(thread) < extents.columns;
  };
  if constexpr (kPrecision == Precision::kFp32) {
    block.each([&](unsigned thread) {
      if (TileSums::row(thread, 0) >= extents.rows || TileSums::column(thread, 0) >= extents.columns) return;
      for (unsigned depth = 0; depth < extents.depth; ++depth) {
        LOCKSTEP_UNROLL
        for (unsigned i = 0; i < TileSums::kCount; ++i) {
          const unsigned row = TileSums::row(thread, TileSums::half(i));
          const unsigned column = TileSums::column(thread, i);
          sums[thread].value[i] =
              fmaf(kADown ? a.value[depth][row] : a.value[row][depth],
                   kBDown ? b.value[depth][column] : b.value[column][depth], sums[thread].value[i]);
        }
      }
    });
  } else {
    constexpr unsigned kPerWord = Tile<kPrecision>::kPerWord;
    LOCKSTEP_ROLLED
    for (unsigned first = 0; first < extents.depth; first += 8 * kPerWord) {
      block.template warp_product<kPrecision>(sums, is_used, [&](unsigned thread) {
        const unsigned column = TileSums::first_column(thread);
        const Words rows = a.template parts<kADown, 1>(thread, TileSums::first_row(thread), first);
        const Words left = b.template parts<kBDown, 2>(thread, column, first);
        const Words right = b.template parts<kBDown, 2>(thread, column + 16, first);
        return Fragments{{rows.word[0], rows.word[1], rows.word[2], rows.word[3]},
                         {{left.word[0], left.word[1]},
                          {left.word[2], left.word[3]},
                          {right.word[0], right.word[1]},
                          {right.word[2], right.word[3]}}};
      });
    }
  }
}

}  // namespace lockstep::gpu
