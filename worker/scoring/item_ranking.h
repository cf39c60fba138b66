#pragma once

#include <vector>

#include "data/samples.h"
#include "job/evaluation/scores.h"
#include "worker/scoring/row_set.h"

// Exact ranking over all of some items, on the CPU, a block of scores at a time. An item's score for a sample
// is its row times the sample's query. The items that a sample has seen are left out.
namespace lockstep::evaluation {

// Of each sample's next item. The loss is over all the items, seen or not.
std::vector<ItemRank> rank_next_items(const RowSet& items, ConstMatrix queries, const Batch& batch);

struct ScoredItem {
  std::uint64_t id = 0;
  float score = 0;
};

// For each sample, up to `count` of them, the best first. The lower id wins a tie.
std::vector<std::vector<ScoredItem>> best_items(const RowSet& items, ConstMatrix queries, const Bags& seen,
                                                std::size_t count);

}  // namespace lockstep::evaluation
