#pragma once

#include "ops/kernels/cuda/product.h"

namespace lockstep::gpu {

// A product in fp32, in the order of order.h. A block has a square of the result, and takes a slab of the
// depth at a time through shared memory. A thread keeps the chains of 8 x 8 elements in registers, and adds
// them to the result at the end of each block of depth.
struct TiledProduct {
  static constexpr unsigned kBlocksAtOnce = 2;
  static constexpr unsigned kSide = 128;
  static constexpr unsigned kSlabDepth = 16;
  static constexpr unsigned kThreadsAcross = kSide / kOctet;
  static_assert(kThreadsAcross * kThreadsAcross == kBlockThreads &&
                kSlabDepth * kSide == kBlockThreads * kOctet);
  static_assert(kernel::kBlockDepth % kSlabDepth == 0);

  // A line is a row of the left side, or a column of the right.
  struct Slab {
    alignas(16) float value[kSlabDepth][kSide];

    // A thread's lines are two runs of four, half a side apart, so that a warp reads neighbouring words.
    LOCKSTEP_DEVICE static unsigned line(unsigned place, unsigned i) {
      return i / 4 * (kSide / 2) + place * 4 + i % 4;
    }

    LOCKSTEP_DEVICE Octet read(unsigned depth, unsigned place) const {
      const Words runs[2] = {read_aligned<Words>(&value[depth][line(place, 0)]),
                             read_aligned<Words>(&value[depth][line(place, 4)])};
      Octet octet;
      for_octet([&](unsigned i) { octet[i] = element_of<kernel::Element::kFloat32>(runs[i / 4], i % 4); });
      return octet;
    }
  };

  // The lines of a factor that one square needs.
  struct Lines {
    LOCKSTEP_DEVICE Lines(const Operand<const void>& factor, bool adjoin, size_t lane, size_t first,
                          size_t all)
        : data(static_cast<const float*>(factor.data) + lane * factor.lane_stride +
               first * (adjoin ? 1 : factor.leading)),
          leading(factor.leading),
          count(all - first < kSide ? static_cast<unsigned>(all - first) : kSide),
          lines_adjoin(adjoin) {}

    // One thread's octet of the slab from `first` on. Lines beyond the last may hold anything.
    LOCKSTEP_DEVICE void copy(unsigned thread, size_t first, unsigned depth, Slab& slab) const {
      const unsigned line = lines_adjoin ? thread % kThreadsAcross * kOctet : thread % kSide;
      const unsigned k = lines_adjoin ? thread / kThreadsAcross : thread / kSide * kOctet;
      if (line >= count || k >= depth) return;
      if (lines_adjoin) {
        const Octet octet = load(data + (first + k) * leading + line, spot_at(k, line, count).count);
        write_aligned(&slab.value[k][line], words_of<kernel::Element::kFloat32>(octet.value));
        write_aligned(&slab.value[k][line + 4], words_of<kernel::Element::kFloat32>(octet.value + 4));
      } else {
        const Octet octet = load(data + line * leading + first + k, spot_at(line, k, depth).count);
        for_octet([&](unsigned i) { slab.value[k + i][line] = octet[i]; });
      }
    }

    const float* data;
    size_t leading;
    unsigned count;
    bool lines_adjoin;
  };

  struct Shared {
    Slab a, b;
  };
  struct Chains {
    Octet of_column[kOctet];
  };

  Product product;

  LOCKSTEP_HOST_DEVICE size_t squares_down() const { return ceil_div(product.d.rows, kSide); }
  LOCKSTEP_HOST_DEVICE size_t squares_across() const { return ceil_div(product.d.columns, kSide); }
  LOCKSTEP_HOST_DEVICE size_t tiles() const { return product.lanes * squares_down() * squares_across(); }

  LOCKSTEP_DEVICE static void extend(Chains& chains, unsigned thread, unsigned depth, const Shared& shared) {
    for (unsigned k = 0; k < depth; ++k) {
      const Octet a = shared.a.read(k, thread % kThreadsAcross);
      const Octet b = shared.b.read(k, thread / kThreadsAcross);
      for_octet([&](unsigned j) {
        for_octet(
            [&](unsigned i) { chains.of_column[j][i] = kernel::fused(a[i], b[j], chains.of_column[j][i]); });
      });
    }
  }

  LOCKSTEP_DEVICE static void add_to(const Matrix& square, bool is_first, unsigned thread,
                                     const Chains& chains) {
    for_octet([&](unsigned j) {
      const unsigned column = Slab::line(thread / kThreadsAcross, j);
      if (column >= square.rows) return;
      for_octet([&](unsigned i) {
        const unsigned row = Slab::line(thread % kThreadsAcross, i);
        if (row < square.width)
          square(column, row) = (is_first ? 0.0F : square(column, row)) + chains.of_column[j][i];
      });
    });
  }

  template <class Block>
  LOCKSTEP_DEVICE void run(const Block& block, Shared& shared, size_t tile) const {
    const size_t first_row = tile % squares_down() * kSide;
    const size_t first_column = tile / squares_down() % squares_across() * kSide;
    const size_t lane = tile / squares_down() / squares_across();
    const Lines a(product.a, !product.a.transposed, lane, first_row, product.d.rows);
    const Lines b(product.b, product.b.transposed, lane, first_column, product.d.columns);
    const Matrix square{product.d.data + product.d.index(lane, first_row, first_column), b.count, a.count,
                        product.d.leading};
    const auto is_used = [&](unsigned thread) {
      return Slab::line(thread % kThreadsAcross, 0) < a.count &&
             Slab::line(thread / kThreadsAcross, 0) < b.count;
    };
    const size_t depth = product.depth();
    for (size_t top = 0; top < depth; top += kernel::kBlockDepth) {
      Own<Block, Chains> chains;
      for (size_t first = top; first < depth && first < top + kernel::kBlockDepth; first += kSlabDepth) {
        const unsigned slab = depth - first < kSlabDepth ? static_cast<unsigned>(depth - first) : kSlabDepth;
        block.phase([&](unsigned thread) {
          a.copy(thread, first, slab, shared.a);
          b.copy(thread, first, slab, shared.b);
        });
        block.each([&](unsigned thread) {
          if (is_used(thread)) extend(chains[thread], thread, slab, shared);
        });
      }
      block.each([&](unsigned thread) { add_to(square, top == 0, thread, chains[thread]); });
    }
  }
};

}  // namespace lockstep::gpu
