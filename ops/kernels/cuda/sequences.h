#pragma once

#include <cmath>
#include <cstdint>

#include "ops/kernels/cuda/noise.h"
#include "ops/kernels/functions.h"
#include "ops/kernels/sequence_kernels.h"

// The GPU's kernels for tokens, rotations, gates and layer norm.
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

struct RowScale {
  float mean = 0;
  float inverse_deviation = 0;

  LOCKSTEP_DEVICE float operator()(float x) const { return (x - mean) * inverse_deviation; }
};

// What both passes of layer norm share. A team takes a row, whose members take strands for sums and octets
// for the rest. The row is read from memory once, and from the cache after that.
struct NormTeams {
  struct Shared {
    TeamValues totals;
    TeamValues squares;
  };
  struct Member {
    size_t row;
    unsigned team;
    unsigned number;
  };

  ConstMatrix x;
  size_t tile = 0;
  kernel::NormRule rule;

  template <class Block, class Body>
  LOCKSTEP_DEVICE void phase(const Block& block, const Body& body) const {
    block.phase([&](unsigned thread) {
      const Member member{tile * kTeams + thread / kTeamSize, thread / kTeamSize, thread % kTeamSize};
      if (member.row < x.rows) body(member);
    });
  }

  // Calls body(spot, the octet of x there).
  template <class Body>
  LOCKSTEP_DEVICE void across(const Member& member, const Body& body) const {
    for (size_t first = size_t{member.number} * kOctet; first < x.width;
         first += size_t{kTeamSize} * kOctet) {
      const Spot spot = spot_at(member.row, first, x.width);
      body(spot, load(x, spot));
    }
  }

  // Posts a member's strand of the row sum of term(column).
  template <class Term>
  LOCKSTEP_DEVICE void post(const Member& member, TeamValues& values, const Term& term) const {
    float partial = 0;
    for (size_t column = member.number; column < x.width; column += kTeamSize) partial += term(column);
    values.value[member.team][member.number] = partial;
  }

  LOCKSTEP_DEVICE float mean(const Member& member, const TeamValues& values) const {
    return values.sum(member.team) / static_cast<float>(x.width);
  }

  LOCKSTEP_DEVICE float centre(const Member& member, const TeamValues& values) const {
    return rule.centres ? mean(member, values) : 0;
  }

  template <class Block>
  LOCKSTEP_DEVICE void measure(const Block& block, Shared& shared) const {
    phase(block, [&](const Member& member) {
      post(member, shared.totals, [&](size_t i) { return x(member.row, i); });
    });
    phase(block, [&](const Member& member) {
      const float middle = centre(member, shared.totals);
      post(member, shared.squares, [&](size_t i) {
        const float centred = x(member.row, i) - middle;
        return centred * centred;
      });
    });
  }

  LOCKSTEP_DEVICE RowScale scale(const Member& member, const Shared& shared) const {
    return {centre(member, shared.totals), 1 / sqrtf(mean(member, shared.squares) + rule.epsilon)};
  }
};

struct Normalise {
  using Shared = NormTeams::Shared;

  kernel::LayerNorm args;

  LOCKSTEP_HOST_DEVICE size_t tiles() const { return ceil_div(args.x.rows, kTeams); }

  template <class Block>
  LOCKSTEP_DEVICE void run(const Block& block, Shared& shared, size_t tile) const {
    const NormTeams teams{args.x, tile, args.rule};
    teams.measure(block, shared);
    teams.phase(block, [&](const NormTeams::Member& member) {
      const RowScale scale = teams.scale(member, shared);
      teams.across(member, [&](const Spot& spot, Octet values) {
        const Octet weight = load(args.weight + spot.column, spot.count);
        const Octet bias = args.bias == nullptr ? Octet{} : load(args.bias + spot.column, spot.count);
        for_octet([&](unsigned i) { values[i] = kernel::fused(scale(values[i]), weight[i], bias[i]); });
        drop(args.noise, spot, args.x.width, values);
        if (!store_sum(args.residual, spot, values)) store(stored(args.y, args.narrow.y), spot, values);
      });
    });
  }
};

// It takes dy back through the dropout, writes dx, and leaves each row's scale for the weight's gradient.
struct NormaliseBackward {
  struct Shared {
    NormTeams::Shared moments;
    TeamValues totals;
    TeamValues along;
  };

  kernel::LayerNormBackward args;
  RowScale* scales = nullptr;

  LOCKSTEP_HOST_DEVICE size_t tiles() const { return ceil_div(args.x.rows, kTeams); }

  template <class Block>
  LOCKSTEP_DEVICE void run(const Block& block, Shared& shared, size_t tile) const {
    const NormTeams teams{args.x, tile, args.rule};
    teams.measure(block, shared.moments);
    teams.phase(block, [&](const NormTeams::Member& member) {
      if (member.number == 0) scales[member.row] = teams.scale(member, shared.moments);
      if (args.noise.threshold == 0) return;
      teams.across(member, [&](const Spot& spot, const Octet& /*x*/) {
        Octet dy = load(args.dy, spot);
        drop(args.noise, spot, args.x.width, dy);
        store(args.dy, spot, dy);
      });
    });
    if (args.dx.data == nullptr) return;
    teams.phase(block, [&](const NormTeams::Member& member) {
      const RowScale scale = scales[member.row];
      const auto scaled = [&](size_t i) { return args.dy(member.row, i) * args.weight[i]; };
      teams.post(member, shared.totals, scaled);
      teams.post(member, shared.along, [&](size_t i) { return scaled(i) * scale(args.x(member.row, i)); });
    });
    teams.phase(block, [&](const NormTeams::Member& member) {
      const RowScale scale = scales[member.row];
      const float total = teams.centre(member, shared.totals);
      const float along = teams.mean(member, shared.along);
      teams.across(member, [&](const Spot& spot, Octet values) {
        const Octet dy = load(args.dy, spot);
        const Octet weight = load(args.weight + spot.column, spot.count);
        for_octet([&](unsigned i) {
          values[i] = (dy[i] * weight[i] - total - along * scale(values[i])) * scale.inverse_deviation;
        });
        if (args.adds_to_dx) values = plus(load(args.dx, spot), values);
        store(stored(args.dx, args.narrow.dx), spot, values);
      });
    });
  }
};

// Its sums are the gradients of the weight and of the bias.
struct NormWeightCell {
  static constexpr unsigned kSums = 2;

  ConstMatrix x;
  ConstMatrix dy;
  const RowScale* scales = nullptr;

  LOCKSTEP_DEVICE void operator()(const Spot& spot, Octet* sums) const {
    const Octet inputs = load(x, spot);
    const Octet gradients = load(dy, spot);
    const RowScale scale = scales[spot.row];
    for_octet([&](unsigned i) {
      sums[0][i] += gradients[i] * scale(inputs[i]);
      sums[1][i] += gradients[i];
    });
  }
};

}  // namespace lockstep::gpu
