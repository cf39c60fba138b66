#include "ops/mesh/schedule.h"

#include <algorithm>

#include "base/error.h"

namespace lockstep {
namespace {

using enum MoveSchedule::Buffer;

MoveSchedule::Place place_at(std::size_t rank, MoveSchedule::Buffer buffer, std::size_t offset = 0) {
  return {static_cast<std::uint32_t>(rank), buffer, offset};
}

// Each rank sees to one piece, so that all links share the load. A small array is not worth many pieces.
std::size_t piece_for(std::size_t ranks, std::size_t count) {
  constexpr std::size_t kGrain = 1024;
  return round_up(ceil_div(count, ranks), kGrain);
}

// Rank r folds piece r of the inputs.
MoveSchedule folding(std::size_t ranks, std::size_t count, std::size_t piece, kernel::Operator op) {
  MoveSchedule schedule{.ranks = ranks, .fold = op};
  for (std::size_t owner = 0; owner * piece < count; ++owner) {
    const std::size_t width = std::min(piece, count - owner * piece);
    schedule.fold_widths.push_back(width);
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      schedule.first.push_back(
          {place_at(rank, kInput, owner * piece), place_at(owner, kScratch, rank * width), width});
    }
  }
  return schedule;
}

// Every rank from `begin` to `end` gets the whole result.
MoveSchedule reducing(std::size_t ranks, std::size_t count, kernel::Operator op, std::size_t begin,
                      std::size_t end) {
  const std::size_t piece = piece_for(ranks, count);
  MoveSchedule schedule = folding(ranks, count, piece, op);
  for (std::size_t owner = 0; owner < schedule.fold_widths.size(); ++owner) {
    for (std::size_t rank = begin; rank < end; ++rank) {
      schedule.last.push_back(
          {place_at(owner, kScratch), place_at(rank, kOutput, owner * piece), schedule.fold_widths[owner]});
    }
  }
  return schedule;
}

// Rank r gets, from each rank in turn, `count` floats that start at r * step.
MoveSchedule trading(std::size_t ranks, std::size_t count, std::size_t step) {
  MoveSchedule schedule{.ranks = ranks};
  schedule.first.reserve(ranks * ranks);
  for (std::size_t to = 0; to < ranks; ++to) {
    for (std::size_t from = 0; from < ranks; ++from)
      schedule.first.push_back(
          {place_at(from, kInput, to * step), place_at(to, kOutput, from * count), count});
  }
  return schedule;
}

}  // namespace

MoveSchedule MoveSchedule::all_reduce(std::size_t ranks, std::size_t count, kernel::Operator op) {
  return reducing(ranks, count, op, 0, ranks);
}

MoveSchedule MoveSchedule::sum_to(std::size_t ranks, std::size_t count, std::size_t root) {
  return reducing(ranks, count, kernel::Operator::kAdd, root, root + 1);
}

// The root sends each float once, and the rank that gets it passes it on.
MoveSchedule MoveSchedule::broadcast(std::size_t ranks, std::size_t count, std::size_t root) {
  MoveSchedule schedule{.ranks = ranks};
  if (ranks == 1) return schedule;
  const std::size_t piece = piece_for(ranks - 1, count);
  for (std::size_t offset = 0; offset < count; offset += piece) {
    const std::size_t width = std::min(piece, count - offset);
    const Place relay = place_at((root + 1 + offset / piece) % ranks, kOutput, offset);
    schedule.first.push_back({place_at(root, kInput, offset), relay, width});
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      if (rank != root && rank != relay.rank)
        schedule.last.push_back({relay, place_at(rank, kOutput, offset), width});
    }
  }
  return schedule;
}

MoveSchedule MoveSchedule::all_gather(std::size_t ranks, std::size_t count) {
  return trading(ranks, count, 0);
}

MoveSchedule MoveSchedule::reduce_scatter(std::size_t ranks, std::size_t count) {
  require(count % ranks == 0, "a scattered array has a piece for each rank");
  MoveSchedule schedule = folding(ranks, count, count / ranks, kernel::Operator::kAdd);
  for (std::size_t rank = 0; rank < schedule.fold_widths.size(); ++rank)
    schedule.last.push_back({place_at(rank, kScratch), place_at(rank, kOutput), count / ranks});
  return schedule;
}

MoveSchedule MoveSchedule::all_to_all(std::size_t ranks, std::size_t count) {
  require(count % ranks == 0, "a traded array has a piece for each rank");
  return trading(ranks, count / ranks, count / ranks);
}

MoveSchedule MoveSchedule::permute(std::size_t ranks, std::size_t count,
                                   std::span<const std::pair<std::size_t, std::size_t>> pairs) {
  MoveSchedule schedule{.ranks = ranks};
  std::vector<bool> receives(ranks);
  for (const auto& [from, to] : pairs) {
    require(from < ranks && to < ranks && !receives[to], "a permutation's ranks exist, and receive once");
    receives[to] = true;
    schedule.first.push_back({place_at(from, kInput), place_at(to, kOutput), count});
  }
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    if (!receives[rank]) schedule.zeros.push_back({.to = place_at(rank, kOutput), .count = count});
  }
  return schedule;
}

}  // namespace lockstep
