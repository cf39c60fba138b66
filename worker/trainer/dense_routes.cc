#include "worker/trainer/dense_routes.h"

#include <algorithm>

namespace lockstep {

Array<float> DenseRoutes::gather_weights(std::span<const LaneSpan> shares, std::span<const Array<float>> runs,
                                         std::size_t dense_size) const {
  const bool computes = shares[rank_].count > 0;
  Array<float> flat = device_.allocate<float>(computes ? dense_size : 0);
  std::vector<Transfer> transfers;
  for (std::uint32_t other = 0; other < shares.size(); ++other) {
    const std::vector<tables::DenseRange>& theirs = placement_.runs(other);
    for (std::size_t run = 0; computes && run < theirs.size(); ++run) {
      const Bytes target = flat.slice(theirs[run].first, theirs[run].size).bytes();
      if (other == rank_) {
        device_.copy(runs[run].bytes(), target);
      } else {
        transfers.push_back({other, rank_, {}, target});
      }
    }
    if (other == rank_ || shares[other].count == 0) continue;
    for (const Array<float>& run : runs) transfers.push_back({rank_, other, run.bytes()});
  }
  carrier_.carry(transfers);
  return flat;
}

std::vector<DenseRoutes::Term> DenseRoutes::scatter_gradients(std::span<const LaneSpan> shares,
                                                              std::span<const Array<float>> sums) const {
  std::vector<Term> terms;
  std::vector<Transfer> transfers;
  for (std::uint32_t other = 0; other < shares.size(); ++other) {
    const std::vector<LaneSpan> subtrees = subtrees_of(shares[other]);
    for (std::size_t i = 0; i < subtrees.size(); ++i) {
      Term& term = terms.emplace_back(Term{subtrees[i]});
      for (const auto& [range, copy] : placement_.strips(rank_)) {
        term.strips.push_back({range.first, other == rank_ ? sums[i].slice(range.first, range.size)
                                                           : device_.allocate<float>(range.size)});
        if (other != rank_) transfers.push_back({other, rank_, {}, term.strips.back().values.bytes()});
      }
    }
    for (std::size_t i = 0; other != rank_ && i < sums.size(); ++i) {
      for (const auto& [range, copy] : placement_.strips(other))
        transfers.push_back({rank_, other, sums[i].slice(range.first, range.size).bytes()});
    }
  }
  carrier_.carry(transfers);
  return terms;
}

}  // namespace lockstep
