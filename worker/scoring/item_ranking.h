#pragma once

#include <vector>

#include "data/samples.h"
#include "job/evaluation/scores.h"
#include "ops/kernels/kernels.h"
#include "worker/scoring/row_set.h"

// Exact ranking over all of some items, a block of scores at a time. An item's score for a sample
// is its row times the sample's query. The items that a sample has seen are left out.
namespace lockstep::evaluation {

// Some items, with their rows on a device too.
struct RankedItems {
  RankedItems() = default;
  RankedItems(RowSet items, Device& device) : set(std::move(items)), on_device(device.upload(set.floats())) {}

  RowSet set;
  Array<float> on_device;
};

// Of each sample's next item, on the items' device. The queries are on the host. The loss is over all the
// items, seen or not.
std::vector<ItemRank> rank_next_items(Kernels& kernels, const RankedItems& items, ConstMatrix queries,
                                      const Batch& batch);

struct ScoredItem {
  std::uint64_t id = 0;
  float score = 0;
};

// On the CPU. For each sample, up to `count` of them, the best first. The lower id wins a tie.
std::vector<std::vector<ScoredItem>> best_items(const RowSet& items, ConstMatrix queries, const Bags& seen,
                                                std::size_t count);

}  // namespace lockstep::evaluation
