#include "tests/ops/mesh/collective_cases.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <numeric>

#include "base/numeric/philox.h"

namespace lockstep::testing {

using std::size_t;

Floats uneven_floats(size_t seed, size_t count) {
  Floats values(count);
  for (size_t i = 0; i < count; ++i) {
    const numeric::RandomWords words = numeric::philox(seed, 0, 0, i);
    values[i] = std::ldexp(numeric::signed_unit(words.word[0]), static_cast<int>(words.word[1] % 16) - 8);
  }
  return values;
}

Floats lane_tree_sum(const std::vector<Floats>& parts) {
  if (parts.size() == 1) return parts[0];
  const auto middle = parts.begin() + static_cast<std::ptrdiff_t>(std::bit_ceil(parts.size()) / 2);
  Floats sum = lane_tree_sum({parts.begin(), middle});
  std::ranges::transform(sum, lane_tree_sum({middle, parts.end()}), sum.begin(), std::plus());
  return sum;
}

Floats on_host(Device& device, const Array<float>& values) {
  const Array<float> host = device.download(values);
  return {host.begin(), host.end()};
}

void check_collectives(const DeviceGroup& group, size_t piece) {
  const size_t ranks = group.size();
  const size_t count = ranks * piece;
  std::vector<Floats> parts(ranks);
  for (size_t rank = 0; rank < ranks; ++rank) parts[rank] = uneven_floats(rank, count);
  std::vector<size_t> members(ranks);
  std::iota(members.begin(), members.end(), 0);

  const auto check = [&](const char* name, const MoveSchedule& schedule,
                         const std::function<Floats(size_t)>& expected) {
    std::vector<Array<float>> held(2 * ranks);
    std::vector<float*> inputs(ranks);
    std::vector<float*> outputs(ranks);
    std::vector<Floats> wanted(ranks);
    for (size_t rank = 0; rank < ranks; ++rank) {
      if (!group.kernels(rank)) continue;
      wanted[rank] = expected(rank);
      held[rank] = group.device(rank).upload(Array<float>::filled(wanted[rank].size(), NAN));
      held[ranks + rank] = group.device(rank).upload(Array<float>::copy_of(parts[rank]));
      outputs[rank] = held[rank].data();
      inputs[rank] = held[ranks + rank].data();
    }
    group.run(schedule, members, inputs, outputs);
    for (size_t rank = 0; rank < ranks; ++rank) {
      if (!group.kernels(rank)) continue;
      ASSERT_EQ(on_host(group.device(rank), held[rank]), wanted[rank])
          << name << ", rank " << rank << " of " << ranks;
      ASSERT_EQ(on_host(group.device(rank), held[ranks + rank]), parts[rank]) << name << " changed its input";
    }
  };
  const auto piece_of = [&](const Floats& whole, size_t index) {
    return Floats(whole.data() + index * piece, whole.data() + (index + 1) * piece);
  };
  const auto pieces = [&](size_t index) {
    Floats all;
    for (const Floats& part : parts)
      all.insert(all.end(), part.data() + index * piece, part.data() + (index + 1) * piece);
    return all;
  };
  const Floats sum = lane_tree_sum(parts);
  Floats least = parts[0];
  Floats most = parts[0];
  for (const Floats& part : parts) {
    std::ranges::transform(least, part, least.begin(), std::ranges::min);
    std::ranges::transform(most, part, most.begin(), std::ranges::max);
  }
  std::vector<std::pair<size_t, size_t>> shift(ranks - 1);
  for (size_t rank = 1; rank < ranks; ++rank) shift[rank - 1] = {rank - 1, rank};
  const size_t root = ranks / 2;

  check("sum", MoveSchedule::all_reduce(ranks, count, kernel::Operator::kAdd),
        [&](size_t) { return Floats(sum); });
  check("min", MoveSchedule::all_reduce(ranks, count, kernel::Operator::kMin), [&](size_t) { return least; });
  check("max", MoveSchedule::all_reduce(ranks, count, kernel::Operator::kMax), [&](size_t) { return most; });
  check("sum to", MoveSchedule::sum_to(ranks, count, root),
        [&](size_t rank) { return rank == root ? sum : Floats(); });
  check("broadcast", MoveSchedule::broadcast(ranks, count, root),
        [&](size_t rank) { return rank == root ? Floats() : parts[root]; });
  check("gather", MoveSchedule::all_gather(ranks, piece), [&](size_t) { return pieces(0); });
  check("scatter", MoveSchedule::reduce_scatter(ranks, count),
        [&](size_t rank) { return piece_of(sum, rank); });
  check("all to all", MoveSchedule::all_to_all(ranks, count), pieces);
  check("permute", MoveSchedule::permute(ranks, count, shift),
        [&](size_t rank) { return rank == 0 ? Floats(count) : parts[rank - 1]; });
}

}  // namespace lockstep::testing
