#pragma once

#include "job/lane_batch.h"
#include "ops/graph/weights.h"

namespace lockstep {

// The id of a number's bucket is this many times its place among the number features, plus the bucket.
inline constexpr std::uint64_t kBucketsOfANumber = 256;

// The ids that a table is read with: lane by lane, list by list, sample by sample, and column by column.
Array<std::uint64_t> ids_of(const LaneBatch& lanes, const IdSource& source);

// How many ids the lanes before this one have.
std::size_t ids_before(const LaneBatch& lanes, const IdList& list, std::size_t lane);
std::size_t ids_before(const LaneBatch& lanes, const IdSource& source, std::size_t lane);

// How many category columns have one id for each sample. The batch is not empty.
inline std::size_t plain_columns(const Batch& batch) { return batch.ids.size() / batch.size; }

// Null unless the column is one of bags.
inline const Bags* bags_in(const Batch& batch, std::size_t plain, std::size_t column) {
  return column >= plain && column - plain < batch.bags.size() ? &batch.bags[column - plain] : nullptr;
}

}  // namespace lockstep
