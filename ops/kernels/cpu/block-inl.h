// Compiled once for each instruction set, so the guard flips as Highway asks.
#if defined(LOCKSTEP_OPS_CPU_BLOCK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_OPS_CPU_BLOCK_INL_H
#undef LOCKSTEP_OPS_CPU_BLOCK_INL_H
#else
#define LOCKSTEP_OPS_CPU_BLOCK_INL_H
#endif

#include <span>
#include <utility>

#include "ops/kernels/cpu/packer-inl.h"
#include "ops/kernels/cpu/real-inl.h"

// The innermost loops of every matrix product: up to one block of depth, a tile of the result at a time.
HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

// A row by itself needs this many chains to hide the latency of a multiply-add.
constexpr std::size_t kSpanVectors = 8;
constexpr std::size_t kSpanWidth = kSpanVectors * kWidth;

// The left side is read an element at a time, so a transpose that lies in the cache is as quick.
struct Left {
  const float* data = nullptr;
  std::size_t row_step = 0;
  std::size_t depth_step = 0;
};

HWY_INLINE Left plain(ConstMatrix matrix) { return {matrix.data, matrix.stride, 1}; }
HWY_INLINE Left turned(ConstMatrix matrix) { return {matrix.data, 1, matrix.stride}; }

// The right side is read in whole vectors, so it needs padding.
struct Right {
  const float* data = nullptr;
  std::size_t depth_step = 0;
  std::size_t panel_step = kPanelWidth;
};

// In a packed right side, a spare line after each panel keeps their rows in different sets of the cache.
constexpr std::size_t panel_floats(std::size_t depth) { return round_up(depth * kPanelWidth, kLine) + kLine; }

enum class Join : std::uint8_t {
  kFirst,     // y = +0 + the chain.
  kAdd,       // y += the chain.
  kContinue,  // The chain starts from y, which needs padding.
};

struct Block {
  Left left;
  Right right;
  std::size_t depth = 0;
  Matrix y;
  Join join = Join::kFirst;
  const float* bias = nullptr;
  bool relu = false;

  // From a whole panel on.
  HWY_INLINE Block columns(Range range) const {
    Block part = *this;
    part.right.data += range.begin / kPanelWidth * right.panel_step;
    part.y = y.columns(range.begin, range.size());
    if (bias != nullptr) part.bias += range.begin;
    return part;
  }
};

// Where some rows of a block lie. They need not be neighbours.
template <std::size_t kRows>
struct Group {
  template <class RowOf>
  HWY_INLINE Group(const Block& block, const RowOf& row_of) {
    HWY_UNROLL(6)
    for (std::size_t i = 0; i < kRows; ++i) {
      left[i] = block.left.data + row_of(i) * block.left.row_step;
      y[i] = block.y.row(row_of(i));
    }
  }

  const float* left[kRows];
  float* y[kRows];
};

// Some rows and vectors of a block's chains, in registers.
template <std::size_t kRows, std::size_t kVectors>
struct Tile {
  Vector chains[kRows][kVectors];

  // Calls body(chain, row, column).
  template <class Body>
  HWY_INLINE void each(const Body& body) {
    HWY_UNROLL(24)
    for (std::size_t i = 0; i < kRows * kVectors; ++i)
      body(chains[i / kVectors][i % kVectors], i / kVectors, i % kVectors * kWidth);
  }

  HWY_INLINE void clear() {
    each([](Vector& chain, std::size_t, std::size_t) { chain = zeros(); });
  }
  HWY_INLINE void load(float* const* rows, std::size_t first_column) {
    each([&](Vector& chain, std::size_t row, std::size_t column) {
      chain = Whole{first_column + column}.load(rows[row]);
    });
  }

  // One more term in each chain.
  HWY_INLINE void extend(const Group<kRows>& group, std::size_t at, const float* right,
                         std::size_t panel_step) {
    Vector shared[kVectors];
    HWY_UNROLL(8)
    for (std::size_t v = 0; v < kVectors; ++v)
      shared[v] = hn::LoadU(Floats(), right + v / kPanelVectors * panel_step + v % kPanelVectors * kWidth);
    HWY_UNROLL(6)
    for (std::size_t row = 0; row < kRows; ++row) {
      const Vector factor = splat(group.left[row][at]);
      HWY_UNROLL(8)
      for (std::size_t v = 0; v < kVectors; ++v) chains[row][v] = fused(factor, shared[v], chains[row][v]);
    }
  }

  // Joins the chains to the result from a column on. Only the last vector may be a Tail. All is read before
  // anything is written, so a group may have a row twice.
  template <class At>
  HWY_INLINE void finish(const Block& block, const Group<kRows>& group, std::size_t first_column, At last) {
    const auto read = [&](const float* row, std::size_t column) {
      row += first_column + column;
      return column + kWidth == kVectors * kWidth ? last.load(row) : Whole{0}.load(row);
    };
    if (block.join == Join::kFirst)
      each([](Vector& chain, std::size_t, std::size_t) { chain = hn::Add(zeros(), chain); });
    if (block.join == Join::kAdd) {
      each([&](Vector& chain, std::size_t row, std::size_t column) {
        chain = hn::Add(read(group.y[row], column), chain);
      });
    }
    if (block.bias != nullptr) {
      each([&](Vector& chain, std::size_t, std::size_t column) {
        chain = hn::Add(chain, read(block.bias, column));
      });
    }
    if (block.relu) each([](Vector& chain, std::size_t, std::size_t) { chain = relu(chain).vector; });
    each([&](Vector& chain, std::size_t row, std::size_t column) {
      float* to = group.y[row] + first_column + column;
      column + kWidth == kVectors* kWidth ? last.store(chain, to) : Whole{0}.store(chain, to);
    });
  }
};

// Which terms the chains take. The last two are of a plain left side and a packed right, whose steps the
// compiler knows: a core that is shared with another thread has no time to spare for adding them.
struct StridedTerms {};
struct AllTerms {};
using ChosenTerms = std::span<const std::uint8_t>;

template <std::size_t kVectors, std::size_t kRows, class Terms, class At>
HWY_INLINE void multiply_tile(const Block& block, const Group<kRows>& group, Terms terms, std::size_t column,
                              At last) {
  Tile<kRows, kVectors> tile;
  if (block.join == Join::kContinue) {
    tile.load(group.y, column);
  } else {
    tile.clear();
  }
  const float* right = block.right.data + column / kPanelWidth * block.right.panel_step;
  if constexpr (std::is_same_v<Terms, StridedTerms>) {
    HWY_UNROLL(4)
    for (std::size_t k = 0; k < block.depth; ++k)
      tile.extend(group, k * block.left.depth_step, right + k * block.right.depth_step,
                  block.right.panel_step);
  } else if constexpr (std::is_same_v<Terms, AllTerms>) {
    HWY_UNROLL(4)
    for (std::size_t k = 0; k < block.depth; ++k)
      tile.extend(group, k, right + k * kPanelWidth, block.right.panel_step);
  } else {
    HWY_UNROLL(4)
    for (const std::size_t k : terms) tile.extend(group, k, right + k * kPanelWidth, block.right.panel_step);
  }
  tile.finish(block, group, column, last);
}

// The last panel, with no more vectors than it needs.
template <std::size_t kVectors = kPanelVectors, std::size_t kRows, class Terms>
HWY_INLINE void multiply_rest(const Block& block, const Group<kRows>& group, Terms terms,
                              std::size_t column) {
  const std::size_t rest = block.y.width - column;
  if constexpr (kVectors > 1) {
    if (rest <= (kVectors - 1) * kWidth) return multiply_rest<kVectors - 1>(block, group, terms, column);
  }
  multiply_tile<kVectors>(block, group, terms, column, Tail{0, rest - (kVectors - 1) * kWidth});
}

// What a large product gets ready while it works on a group.
struct Foresight {
  Packer next_strip;
  Packer left;
};

template <std::size_t kRows, class Terms>
HWY_NOINLINE void multiply_group(const Block& shared_block, const Group<kRows>& shared_group, Terms terms,
                                 Foresight* foresight) {
  const Block block = shared_block;  // Copies that stores cannot alias.
  const Group<kRows> group = shared_group;
  std::size_t column = 0;
  if constexpr (kRows == 1) {
    for (; column + kSpanWidth <= block.y.width; column += kSpanWidth)
      multiply_tile<kSpanVectors>(block, group, terms, column, Whole{0});
  }
  for (; column + kPanelWidth <= block.y.width; column += kPanelWidth) {
    if (foresight != nullptr) {
      foresight->next_strip.step();
      foresight->left.step();
      HWY_UNROLL(24)
      for (std::size_t i = 0; i < kRows * kPanelWidth; i += kLine) {
        __builtin_prefetch(group.y[i / kPanelWidth] + column + i % kPanelWidth, 1);
      }
    }
    multiply_tile<kPanelVectors>(block, group, terms, column, Whole{0});
  }
  if (column < block.y.width) multiply_rest(block, group, terms, column);
}

template <class Terms>
void multiply_rows(const Block& block, Range rows, Foresight* foresight = nullptr) {
  const auto take = [&]<std::size_t kRows>() {
    for (; rows.size() >= kRows; rows.begin += kRows)
      multiply_group(block, Group<kRows>(block, [&](std::size_t i) { return rows.begin + i; }), Terms(),
                     foresight);
  };
  take.template operator()<kTileRows>();
  take.template operator()<4>();
  take.template operator()<2>();
  take.template operator()<1>();
}

inline void multiply_block(const Block& block) { multiply_rows<StridedTerms>(block, {0, block.y.rows}); }

// A whole product of any depth, for sides that are in the cache and need no packing.
inline void multiply_small(Left left, ConstMatrix right, Matrix y) {
  for (std::size_t k = 0; k < right.rows; k += kernel::kBlockDepth) {
    multiply_block({{left.data + k * left.depth_step, left.row_step, left.depth_step},
                    {right.row(k), right.stride},
                    HWY_MIN(right.rows - k, kernel::kBlockDepth),
                    y,
                    k == 0 ? Join::kFirst : Join::kAdd});
  }
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
