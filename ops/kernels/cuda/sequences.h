#pragma once

#include <cmath>
#include <cstdint>

#include "ops/kernels/cuda/noise.h"
#include "ops/kernels/functions.h"
#include "ops/kernels/sequence_kernels.h"

// The GPU's kernels for tokens, rotations and gates.
namespace lockstep::gpu {

LOCKSTEP_DEVICE inline size_t token_at(const kernel::Tokens& tokens, size_t row) {
  return static_cast<size_t>(tokens.ids(row / tokens.ids.width, row % tokens.ids.width));
}

struct RotateCell {
  kernel::Rotate args;

  LOCKSTEP_DEVICE void operator()(size_t row, size_t column) const {
    args.y(row, column) = args.element(row, column);
  }
};

struct GateCell {
  kernel::Gate args;

  LOCKSTEP_DEVICE void operator()(size_t row, size_t e) const {
    args.y(row, e) = kernel::silu(args.x(row, e)).value * args.x(row, args.y.width + e);
  }
};

struct GateBackwardCell {
  kernel::GateBackward args;

  LOCKSTEP_DEVICE void operator()(size_t row, size_t e) const {
    const kernel::Sloped gate = kernel::silu(args.x(row, e));
    args.dx(row, e) = args.dy(row, e) * (gate.slope * args.x(row, args.dy.width + e));
    args.dx(row, args.dy.width + e) = args.dy(row, e) * gate.value;
  }
};

struct EmbedCell {
  kernel::EmbedTokens args;

  LOCKSTEP_DEVICE void operator()(const Spot& spot) const {
    const size_t width = args.y.width;
    Octet values = load(args.table + token_at(args.tokens, spot.row) * width + spot.column, spot.count);
    if (args.positions != nullptr) {
      values = plus(
          values, load(args.positions + spot.row % args.tokens.ids.width * width + spot.column, spot.count));
    }
    drop(args.tokens.noise, spot, width, values);
    store(args.y, spot, values);
  }
};

// A tile sums some columns of one token's gradient in one lane. Its threads look at a row each, list those
// that have the token, and then add them up in order, a column each.
struct TokenGradients {
  static constexpr unsigned kPerGroup = 16;

  struct Shared {
    std::uint8_t has_token[kBlockThreads];
    std::uint8_t group_counts[kBlockThreads / kPerGroup];
    std::uint8_t listed[kBlockThreads];
  };

  kernel::EmbedTokensBackward args;

  LOCKSTEP_HOST_DEVICE size_t strips() const { return ceil_div(args.dy.width, kBlockThreads); }
  LOCKSTEP_HOST_DEVICE size_t tiles() const {
    return args.dy.rows / args.lane_rows * args.tokens.count * strips();
  }

  LOCKSTEP_DEVICE static unsigned count_of(const std::uint8_t* counts, unsigned begin, unsigned end) {
    unsigned count = 0;
    for (unsigned at = begin; at < end; ++at) count += counts[at];
    return count;
  }

  template <class Block>
  LOCKSTEP_DEVICE void run(const Block& block, Shared& shared, size_t tile) const {
    const size_t first_column = tile % strips() * kBlockThreads;
    const size_t token = tile / strips() % args.tokens.count;
    const size_t lane = tile / strips() / args.tokens.count;
    const size_t end = (lane + 1) * args.lane_rows;
    float* gradients = args.dtable.of_lane(lane) + token * args.dy.width + first_column;
    Own<Block, float> sums{};
    block.each([&](unsigned thread) {
      if (args.tied && first_column + thread < args.dy.width) sums[thread] = gradients[thread];
    });
    for (size_t top = lane * args.lane_rows; top < end; top += kBlockThreads) {
      block.phase([&](unsigned thread) {
        shared.has_token[thread] = top + thread < end && token_at(args.tokens, top + thread) == token ? 1 : 0;
      });
      block.phase([&](unsigned group) {
        if (group < kBlockThreads / kPerGroup)
          shared.group_counts[group] = static_cast<std::uint8_t>(
              count_of(shared.has_token, group * kPerGroup, (group + 1) * kPerGroup));
      });
      const unsigned found = count_of(shared.group_counts, 0, kBlockThreads / kPerGroup);
      if (found == 0) continue;
      block.phase([&](unsigned thread) {
        if (shared.has_token[thread] == 0) return;
        const unsigned group = thread / kPerGroup;
        shared.listed[count_of(shared.group_counts, 0, group) +
                      count_of(shared.has_token, group * kPerGroup, thread)] =
            static_cast<std::uint8_t>(thread);
      });
      block.each([&](unsigned thread) {
        if (first_column + thread >= args.dy.width) return;
        for (unsigned i = 0; i < found; ++i)
          sums[thread] += args.dy(top + shared.listed[i], first_column + thread);
      });
    }
    block.each([&](unsigned thread) {
      if (first_column + thread < args.dy.width) gradients[thread] = sums[thread];
    });
  }
};

// The cells' rows are each lane's positions.
struct PositionGradientCell {
  kernel::EmbedTokensBackward args;

  LOCKSTEP_DEVICE void operator()(size_t lane_position, size_t column) const {
    const size_t positions = args.tokens.ids.width;
    const size_t lane = lane_position / positions;
    const size_t position = lane_position % positions;
    float sum = 0;
    for (size_t row = position; row < args.lane_rows; row += positions)
      sum += args.dy(lane * args.lane_rows + row, column);
    args.dpositions.of_lane(lane)[position * args.dy.width + column] = sum;
  }
};

}  // namespace lockstep::gpu
