#pragma once

#include <cmath>
#include <cstdint>

#include "ops/kernels/cuda/noise.h"
#include "ops/kernels/functions.h"
#include "ops/kernels/sequence_kernels.h"

// The GPU's kernels for layer norm.
namespace lockstep::gpu {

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

  kernel::ConstElements x;
  RowBand rows;
  kernel::NormRule rule;

  template <class Block, class Body>
  LOCKSTEP_DEVICE void phase(const Block& block, const Body& body) const {
    block.phase([&](unsigned thread) {
      const Member member{rows.top + thread / kTeamSize, thread / kTeamSize, thread % kTeamSize};
      if (member.row < rows.end) body(member);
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
      post(member, shared.totals, [&](size_t i) { return x.get(member.row, i); });
    });
    phase(block, [&](const Member& member) {
      const float middle = centre(member, shared.totals);
      post(member, shared.squares, [&](size_t i) {
        const float centred = x.get(member.row, i) - middle;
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
    const NormTeams teams{stored(args.x, args.narrow.x), band_at(tile, args.x.rows), args.rule};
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

// A tile is a band of a lane's rows. It writes their dx, and then the band's share of the gradients of the
// weight and the bias, while the rows are still in the cache.
struct NormaliseBackward {
  static_assert(kTeams == kernel::kBandRows);

  struct Shared {
    NormTeams::Shared moments;
    TeamValues totals;
    TeamValues along;
    float mean[kTeams];
    float inverse_deviation[kTeams];

    LOCKSTEP_DEVICE RowScale scale(size_t team) const { return {mean[team], inverse_deviation[team]}; }
  };

  kernel::LayerNormBackward args;
  Matrix bands;                     // A row for each tile: the sums for the weight, and then for the bias.
  std::uint8_t* dropped = nullptr;  // With dropout: room for a byte for each octet.

  LOCKSTEP_HOST_DEVICE size_t tiles() const { return bands.rows; }

  LOCKSTEP_DEVICE std::uint8_t& dropped_at(size_t row, size_t column) const {
    return dropped[row * ceil_div(args.x.width, kOctet) + column / kOctet];
  }
  // Of the layer's result before the dropout.
  LOCKSTEP_DEVICE float gradient(size_t row, size_t column) const {
    const float dy = stored(args.dy, args.narrow.dy).get(row, column);
    return dropped == nullptr ? dy : after_dropout(args.noise, dropped_at(row, column), column % kOctet, dy);
  }

  template <class Block>
  LOCKSTEP_DEVICE void write_dx(const Block& block, Shared& shared, const NormTeams& teams) const {
    teams.phase(block, [&](const NormTeams::Member& member) {
      const RowScale scale = shared.scale(member.team);
      const auto scaled = [&](size_t i) { return gradient(member.row, i) * args.weight[i]; };
      teams.post(member, shared.totals, scaled);
      teams.post(member, shared.along,
                 [&](size_t i) { return scaled(i) * scale(teams.x.get(member.row, i)); });
    });
    teams.phase(block, [&](const NormTeams::Member& member) {
      const RowScale scale = shared.scale(member.team);
      const float total = teams.centre(member, shared.totals);
      const float along = teams.mean(member, shared.along);
      teams.across(member, [&](const Spot& spot, Octet values) {
        Octet dy = load(stored(args.dy, args.narrow.dy), spot);
        if (dropped != nullptr) {
          const unsigned bits = dropped_at(spot.row, spot.column);
          for_octet([&](unsigned i) { dy[i] = after_dropout(args.noise, bits, i, dy[i]); });
        }
        const Octet weight = load(args.weight + spot.column, spot.count);
        for_octet([&](unsigned i) {
          values[i] = (dy[i] * weight[i] - total - along * scale(values[i])) * scale.inverse_deviation;
        });
        if (args.adds_to_dx) values = plus(load(args.dx, spot), values);
        store(stored(args.dx, args.narrow.dx), spot, values);
      });
    });
  }

  template <class Block>
  LOCKSTEP_DEVICE void run(const Block& block, Shared& shared, size_t tile) const {
    const RowBand band = band_at(tile, args.lane_rows);
    const NormTeams teams{stored(args.x, args.narrow.x), band, args.rule};
    teams.measure(block, shared.moments);
    teams.phase(block, [&](const NormTeams::Member& member) {
      if (member.number == 0) {
        const RowScale scale = teams.scale(member, shared.moments);
        shared.mean[member.team] = scale.mean;
        shared.inverse_deviation[member.team] = scale.inverse_deviation;
      }
      for (size_t column = size_t{member.number} * kOctet; dropped != nullptr && column < args.x.width;
           column += size_t{kTeamSize} * kOctet)
        dropped_at(member.row, column) = dropped_bits(args.noise, {member.row, column}, args.x.width);
    });
    if (args.dx.data != nullptr) write_dx(block, shared, teams);
    block.each([&](unsigned thread) {
      for (size_t column = thread; column < args.x.width; column += kBlockThreads) {
        float for_weight = 0;
        float for_bias = 0;
        for (size_t row = band.top; row < band.end; ++row) {
          const float dy = gradient(row, column);
          for_weight += dy * shared.scale(row - band.top)(teams.x.get(row, column));
          for_bias += dy;
          if (dropped != nullptr && !args.spares_dy) stored(args.dy, args.narrow.dy).set(row, column, dy);
        }
        bands(tile, column) = for_weight;
        bands(tile, args.x.width + column) = for_bias;
      }
    });
  }
};

}  // namespace lockstep::gpu
