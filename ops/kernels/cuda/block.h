#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "base/arithmetic.h"
#include "ops/kernels/order.h"

#ifdef __CUDACC__
#define LOCKSTEP_DEVICE __device__
#define LOCKSTEP_UNROLL _Pragma("unroll")
#define LOCKSTEP_ROLLED _Pragma("unroll 1")
#else
#define LOCKSTEP_DEVICE
#define LOCKSTEP_UNROLL
#define LOCKSTEP_ROLLED
#endif

// A GPU kernel is a struct that cuts its work into tiles(), each of which one block of threads does in
// run(block, shared, tile). It reaches the threads only through the block:
//   block.phase(body)  calls body(thread) on every thread, between two barriers;
//   block.each(body)   does the same without the barriers, for a body that does not write to `shared`;
//   block.warp_product<precision>(sums, is_used, fragments) is a step of the tensor cores; see tile.h.
// Code outside these calls is the same for all threads, and writes nothing. So a loop on the host can stand
// in for the block, and the tests run every kernel that way. No result depends on the number of blocks.
namespace lockstep::gpu {

using std::size_t;

inline constexpr unsigned kBlockThreads = 256;

// Unlike fmaxf, it keeps a NaN.
LOCKSTEP_DEVICE inline float larger(float left, float right) {
  return right > left || std::isnan(right) ? right : left;
}

// Only for whole numbers, whose sum does not depend on the order. Both return the old value.
template <class Whole>
LOCKSTEP_DEVICE Whole atomic_add(Whole* to, std::type_identity_t<Whole> value) {
#ifdef __CUDA_ARCH__
  using Word = std::conditional_t<sizeof(Whole) == 8, unsigned long long, unsigned>;
  return atomicAdd(reinterpret_cast<Word*>(to), Word{value});
#else
  return (*to += value) - value;
#endif
}

LOCKSTEP_DEVICE inline std::uint32_t atomic_exchange(std::uint32_t* at, std::uint32_t value) {
#ifdef __CUDA_ARCH__
  return atomicExch(at, value);
#else
  return std::exchange(*at, value);
#endif
}

// A T for each thread, which lasts from phase to phase. Only own[thread] is a thread's to touch.
template <class Block, class T>
using Own = typename Block::template Own<T>;

template <class Kernel>
unsigned grid_blocks(const Kernel& kernel, unsigned most) {
  return kernel.tiles() < most ? static_cast<unsigned>(kernel.tiles()) : most;
}

template <class Kernel, class Block>
LOCKSTEP_DEVICE void run_block(const Kernel& kernel, const Block& block, typename Kernel::Shared& shared,
                               unsigned index, unsigned blocks) {
  const size_t tiles = kernel.tiles();
  for (size_t tile = index; tile < tiles; tile += blocks) kernel.run(block, shared, tile);
}

// Calls cell(row, column) on a thread each. Neighbouring threads take neighbouring columns.
template <class Cell>
struct Cells {
  struct Shared {};

  size_t rows = 0;
  size_t width = 0;
  Cell cell;

  LOCKSTEP_HOST_DEVICE size_t tiles() const { return ceil_div(rows * width, kBlockThreads); }

  template <class Block>
  LOCKSTEP_DEVICE void run(const Block& block, Shared& /*shared*/, size_t tile) const {
    block.each([&](unsigned thread) {
      const size_t index = tile * kBlockThreads + thread;
      if (index < rows * width) cell(index / width, index % width);
    });
  }
};

// A team works out a row sum, and each member has one strand of it.
inline constexpr unsigned kTeamSize = kernel::kStrands;
inline constexpr unsigned kTeams = kBlockThreads / kTeamSize;

// A float for each member of each team.
struct TeamValues {
  float value[kTeams][kTeamSize + 1];  // The extra column spreads the teams over the memory banks.

  // Folds in halves: the last addition joins the even members to the odd ones.
  template <unsigned kStep = 1>
  LOCKSTEP_DEVICE float sum(unsigned team, unsigned first = 0) const {
    if constexpr (kStep == kTeamSize) {
      return value[team][first];
    } else {
      return sum<2 * kStep>(team, first) + sum<2 * kStep>(team, first + kStep);
    }
  }
};

// Sets series.total(row, column) to the row sum of series.term(row, column, i) for i below `length`, with a
// team for each sum. Series::kTermsAdjoin says whether consecutive terms or consecutive columns adjoin in
// memory, and so which of them go to neighbouring threads.
template <class Series>
struct Sums {
  using Shared = TeamValues;

  size_t rows = 0;
  size_t width = 0;
  size_t length = 0;
  Series series;

  LOCKSTEP_HOST_DEVICE size_t tiles() const { return ceil_div(rows * width, kTeams); }

  template <class Block>
  LOCKSTEP_DEVICE void run(const Block& block, Shared& partials, size_t tile) const {
    block.phase([&](unsigned thread) {
      const unsigned team = Series::kTermsAdjoin ? thread / kTeamSize : thread % kTeams;
      const unsigned member = Series::kTermsAdjoin ? thread % kTeamSize : thread / kTeams;
      const size_t index = tile * kTeams + team;
      if (index >= rows * width) return;
      float partial = 0;
      for (size_t i = member; i < length; i += kTeamSize)
        partial += series.term(index / width, index % width, i);
      partials.value[team][member] = partial;
    });
    block.phase([&](unsigned team) {
      const size_t index = tile * kTeams + team;
      if (team < kTeams && index < rows * width)
        series.total(index / width, index % width) = partials.sum(team);
    });
  }
};

}  // namespace lockstep::gpu
