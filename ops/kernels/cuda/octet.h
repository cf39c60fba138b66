#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "ops/kernels/cuda/block.h"
#include "ops/kernels/element.h"
#include "ops/kernels/layer_kernels.h"

// Memory is the limit of most kernels, so a thread takes an octet: eight neighbouring elements of a row. It
// moves them 16 bytes at a time where they are whole and aligned, and one by one elsewhere.
namespace lockstep::gpu {

inline constexpr unsigned kOctet = 8;

struct alignas(16) Words {
  std::uint32_t word[4];
};

LOCKSTEP_HOST_DEVICE inline bool is_aligned(const void* address, size_t bytes = sizeof(Words)) {
  return reinterpret_cast<std::uintptr_t>(address) % bytes == 0;
}

// These two are one access each, and fault on the host where they would on a GPU.
template <class T>
LOCKSTEP_DEVICE T read_aligned(const void* from) {
#ifdef __CUDA_ARCH__
  return *static_cast<const T*>(from);
#else
  if (!is_aligned(from, alignof(T))) __builtin_trap();
  T value;
  memcpy(&value, from, sizeof value);
  return value;
#endif
}

template <class T>
LOCKSTEP_DEVICE void write_aligned(void* to, const T& value) {
#ifdef __CUDA_ARCH__
  *static_cast<T*>(to) = value;
#else
  if (!is_aligned(to, alignof(T))) __builtin_trap();
  memcpy(to, &value, sizeof value);
#endif
}

// To global memory. Left to itself, the compiler may split this store to share code with a short octet's.
LOCKSTEP_DEVICE inline void write_words(void* to, const Words& words) {
#ifdef __CUDA_ARCH__
  __stwb(static_cast<uint4*>(to), uint4{words.word[0], words.word[1], words.word[2], words.word[3]});
#else
  write_aligned(to, words);
#endif
}

LOCKSTEP_DEVICE inline std::uint32_t bfloat16_pair(float low, float high) {
#ifdef __CUDA_ARCH__
  std::uint32_t pair = 0;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return kernel::to_bfloat16(low) | std::uint32_t{kernel::to_bfloat16(high)} << 16U;
#endif
}

// Element i of the four or eight in 16 bytes.
template <kernel::Element kElement>
LOCKSTEP_DEVICE float element_of(const Words& words, unsigned i) {
  if constexpr (kElement == kernel::Element::kFloat32) {
    return kernel::same_bits<float>(words.word[i]);
  } else if constexpr (kElement == kernel::Element::kBFloat16) {
    return kernel::same_bits<float>(i % 2 == 0 ? words.word[i / 2] << 16U : words.word[i / 2] & 0xFFFF0000U);
  } else {
    return kernel::from_float16(static_cast<std::uint16_t>(words.word[i / 2] >> (i % 2 * 16)));
  }
}

template <kernel::Element kElement>
LOCKSTEP_DEVICE Words words_of(const float* values) {
  Words words{};
  LOCKSTEP_UNROLL
  for (size_t i = 0; i < 4; ++i) {
    if constexpr (kElement == kernel::Element::kFloat32) {
      words.word[i] = kernel::same_bits<std::uint32_t>(values[i]);
    } else if constexpr (kElement == kernel::Element::kBFloat16) {
      words.word[i] = bfloat16_pair(values[2 * i], values[2 * i + 1]);
    } else {
      words.word[i] = kernel::to_float16(values[2 * i]) | std::uint32_t{kernel::to_float16(values[2 * i + 1])}
                                                              << 16U;
    }
  }
  return words;
}

// Calls body(i) for each element of an octet, unrolled so that octets stay in registers.
template <class Body>
LOCKSTEP_DEVICE void for_octet(const Body& body) {
  LOCKSTEP_UNROLL
  for (unsigned i = 0; i < kOctet; ++i) body(i);
}

struct Octet {
  float value[kOctet] = {};

  LOCKSTEP_DEVICE float& operator[](unsigned i) { return value[i]; }
  LOCKSTEP_DEVICE float operator[](unsigned i) const { return value[i]; }
};

// Where an octet lies. The last of a row may be short.
struct Spot {
  size_t row = 0;
  size_t column = 0;
  unsigned count = 0;
};

LOCKSTEP_DEVICE inline Spot spot_at(size_t row, size_t column, size_t width) {
  return {row, column, width - column < kOctet ? static_cast<unsigned>(width - column) : kOctet};
}

// Zeros follow a short octet.
LOCKSTEP_DEVICE inline Octet load(const float* from, unsigned count) {
  Octet octet;
  if (count == kOctet && is_aligned(from)) {
    const Words words[2] = {read_aligned<Words>(from), read_aligned<Words>(from + 4)};
    for_octet([&](unsigned i) { octet[i] = element_of<kernel::Element::kFloat32>(words[i / 4], i % 4); });
  } else {
    for_octet([&](unsigned i) { octet[i] = i < count ? from[i] : 0.0F; });
  }
  return octet;
}

LOCKSTEP_DEVICE inline Octet load(const std::uint16_t* from, unsigned count) {
  Octet octet;
  if (count == kOctet && is_aligned(from)) {
    const auto words = read_aligned<Words>(from);
    for_octet([&](unsigned i) { octet[i] = element_of<kernel::Element::kBFloat16>(words, i); });
  } else {
    for_octet([&](unsigned i) { octet[i] = i < count ? kernel::from_bfloat16(from[i]) : 0.0F; });
  }
  return octet;
}

LOCKSTEP_DEVICE inline void store(float* to, unsigned count, const Octet& octet) {
  if (count == kOctet && is_aligned(to)) {
    write_words(to, words_of<kernel::Element::kFloat32>(octet.value));
    return write_words(to + 4, words_of<kernel::Element::kFloat32>(octet.value + 4));
  }
  for_octet([&](unsigned i) {
    if (i < count) to[i] = octet[i];
  });
}

LOCKSTEP_DEVICE inline void store(std::uint16_t* to, unsigned count, const Octet& octet) {
  const Words words = words_of<kernel::Element::kBFloat16>(octet.value);
  if (count == kOctet && is_aligned(to)) return write_words(to, words);
  for_octet([&](unsigned i) {
    if (i < count) to[i] = static_cast<std::uint16_t>(words.word[i / 2] >> (i % 2 * 16));
  });
}

template <class T>
LOCKSTEP_DEVICE Octet load(const MatrixView<T>& matrix, const Spot& spot) {
  return load(&matrix(spot.row, spot.column), spot.count);
}

LOCKSTEP_DEVICE inline void store(const Matrix& matrix, const Spot& spot, const Octet& octet) {
  store(&matrix(spot.row, spot.column), spot.count, octet);
}

// These two take floats or bf16.
template <class Void>
LOCKSTEP_DEVICE Octet load(const kernel::ElementView<Void>& view, const Spot& spot) {
  const size_t at = spot.row * view.stride + spot.column;
  if (view.element == kernel::Element::kFloat32)
    return load(static_cast<const float*>(view.data) + at, spot.count);
  return load(static_cast<const std::uint16_t*>(view.data) + at, spot.count);
}

LOCKSTEP_DEVICE inline void store(const kernel::Elements& view, const Spot& spot, const Octet& octet) {
  const size_t at = spot.row * view.stride + spot.column;
  if (view.element == kernel::Element::kFloat32)
    return store(static_cast<float*>(view.data) + at, spot.count, octet);
  store(static_cast<std::uint16_t*>(view.data) + at, spot.count, octet);
}

// A matrix as it lies in memory; see kernel::Narrow.
template <class T, class Void = std::conditional_t<std::is_const_v<T>, const void, void>>
LOCKSTEP_HOST_DEVICE kernel::ElementView<Void> stored(const MatrixView<T>& matrix, bool narrow) {
  return {matrix.data, matrix.rows, matrix.width, matrix.stride,
          narrow ? kernel::Element::kBFloat16 : kernel::Element::kFloat32};
}

LOCKSTEP_DEVICE inline Octet plus(Octet left, const Octet& right) {
  for_octet([&](unsigned i) { left[i] += right[i]; });
  return left;
}

// The row sum of columns [begin, end) on one thread. terms(column) gives an octet of them, with zeros past
// the end.
template <class Terms>
LOCKSTEP_DEVICE float octet_row_sum(size_t begin, size_t end, const Terms& terms) {
  static_assert(kernel::kStrands == 2 * kOctet);
  Octet low;
  Octet high;
  for (size_t column = begin; column < end; column += kernel::kStrands) {
    low = plus(low, terms(column));
    if (column + kOctet < end) high = plus(high, terms(column + kOctet));
  }
  const Octet s = plus(low, high);
  return ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]));
}

// Returns whether a sum is wanted.
LOCKSTEP_DEVICE inline bool store_sum(const kernel::Residual& residual, const Spot& spot,
                                      const Octet& result) {
  if (residual.sum.data == nullptr) return false;
  const Octet sum = plus(load(residual.other, spot), result);
  store(residual.sum, spot, sum);
  if (residual.rounded.data != nullptr) store(stored(residual.rounded, true), spot, sum);
  return true;
}

// Calls cell(spot) on a thread each. Neighbouring threads take neighbouring octets.
template <class Cell>
struct Octets {
  struct Shared {};

  size_t rows = 0;
  size_t width = 0;
  Cell cell;

  LOCKSTEP_HOST_DEVICE size_t row_octets() const { return ceil_div(width, kOctet); }
  LOCKSTEP_HOST_DEVICE size_t tiles() const { return ceil_div(rows * row_octets(), kBlockThreads); }

  template <class Block>
  LOCKSTEP_DEVICE void run(const Block& block, Shared& /*shared*/, size_t tile) const {
    block.each([&](unsigned thread) {
      const size_t index = tile * kBlockThreads + thread;
      const size_t row = index / row_octets();
      if (row < rows) cell(spot_at(row, (index - row * row_octets()) * kOctet, width));
    });
  }
};

// Rows [top, end) of a matrix: one of the bands that its lanes' column sums are cut into.
struct RowBand {
  size_t top = 0;
  size_t end = 0;
};

inline size_t count_bands(size_t rows, size_t lane_rows) {
  return rows / lane_rows * ceil_div(lane_rows, kernel::kBandRows);
}

LOCKSTEP_DEVICE inline RowBand band_at(size_t number, size_t lane_rows) {
  const size_t lane_bands = ceil_div(lane_rows, kernel::kBandRows);
  const size_t lane_top = number / lane_bands * lane_rows;
  const size_t top = number % lane_bands * kernel::kBandRows;
  return {lane_top + top,
          lane_top + (top + kernel::kBandRows < lane_rows ? top + kernel::kBandRows : lane_rows)};
}

// The first half of some column sums. A thread goes down each band, and sums what cell(spot) gives.
template <class Cell>
struct BandCell {
  size_t lane_rows = 0;
  Matrix bands;  // Null data if the sums are not wanted.
  Cell cell;

  LOCKSTEP_DEVICE void operator()(const Spot& spot) const {
    const RowBand band = band_at(spot.row, lane_rows);
    Octet sums;
    for (size_t row = band.top; row < band.end; ++row)
      sums = plus(sums, cell(Spot{row, spot.column, spot.count}));
    if (bands.data != nullptr) store(bands, spot, sums);
  }
};

// The second half: it adds up each lane's rows of bands.
struct LaneSumSeries {
  static constexpr bool kTermsAdjoin = false;
  ConstMatrix terms;
  size_t lane_rows = 0;
  kernel::LaneGradients sums;

  LOCKSTEP_DEVICE float term(size_t lane, size_t column, size_t row) const {
    return terms(lane * lane_rows + row, column);
  }
  LOCKSTEP_DEVICE float& total(size_t lane, size_t column) const { return sums.of_lane(lane)[column]; }
};

}  // namespace lockstep::gpu
