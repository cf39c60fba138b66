#include "job/batch_ids.h"

#include <algorithm>
#include <cmath>

namespace lockstep {
namespace {

// Stored models hold these ids, so the rule is fixed. A scaled number's unit is its standard deviation.
std::uint64_t bucket_id(std::size_t feature, float value) {
  constexpr float kBucketsPerUnit = 4;
  constexpr float kHalfOfTheBuckets = 128;
  const float bucket =
      std::clamp(std::floor(value * kBucketsPerUnit), -kHalfOfTheBuckets, kHalfOfTheBuckets - 1);
  return feature * kBucketsOfANumber + static_cast<std::uint64_t>(bucket + kHalfOfTheBuckets);
}

// Returns the end of what it wrote.
std::uint64_t* write_ids(const LaneBatch& lanes, const IdList& list, std::size_t lane, std::uint64_t* next) {
  const Batch& batch = lanes.batch;
  const std::size_t first = ids_before(lanes, list, lane);
  const std::size_t count = ids_before(lanes, list, lane + 1) - first;
  if (count == 0) return next;
  if (list.empty()) return std::copy_n(batch.ids.data() + first, count, next);
  if (list[0] == kNextItems) return std::copy_n(batch.next_items.ids.data() + first, count, next);
  if (list[0] == kCandidates) return std::copy_n(lanes.candidates[lane].ids.data(), count, next);

  const std::size_t plain = plain_columns(batch);
  const std::size_t numbers = batch.numbers.size() / batch.size;
  for (std::size_t sample = lanes.samples_before(lane), end = lanes.samples_before(lane + 1); sample < end;
       ++sample) {
    for (const std::uint32_t column : list) {
      if (column < plain) {
        *next++ = batch.ids[sample * plain + column];
      } else if (const Bags* bags = bags_in(batch, plain, column)) {
        next = std::copy(bags->ids.data() + bags->offsets[sample],
                         bags->ids.data() + bags->offsets[sample + 1], next);
      } else {
        const std::size_t feature = column - plain - batch.bags.size();
        *next++ = bucket_id(feature, batch.numbers[sample * numbers + feature]);
      }
    }
  }
  return next;
}

// Whether the list's ids lie in Batch::ids as they are wanted.
bool is_all_plain_ids(const Batch& batch, const IdList& list) {
  if (list.empty()) return true;
  return list.size() == plain_columns(batch) && list.back() < list.size() && std::ranges::is_sorted(list);
}

}  // namespace

Array<std::uint64_t> ids_of(const LaneBatch& lanes, const IdSource& source) {
  if (lanes.batch.size == 0 || (source.size() == 1 && is_all_plain_ids(lanes.batch, source[0])))
    return lanes.batch.ids;
  auto ids = Array<std::uint64_t>::allocate(ids_before(lanes, source, lanes.lanes));
  std::uint64_t* next = ids.data();
  for (std::size_t lane = 0; lane < lanes.lanes; ++lane) {
    for (const IdList& list : source) next = write_ids(lanes, list, lane, next);
  }
  return ids;
}

std::size_t ids_before(const LaneBatch& lanes, const IdList& list, std::size_t lane) {
  const Batch& batch = lanes.batch;
  const std::size_t samples = lanes.samples_before(lane);
  if (samples == 0) return 0;
  if (list.empty()) return batch.offsets[samples];
  std::size_t count = 0;
  if (list[0] >= kCandidates) {
    if (lanes.candidates.empty()) return 0;  // Only training reads these two lists.
    if (list[0] == kNextItems) return batch.next_items.offsets[samples];
    for (const Candidates& each : std::span(lanes.candidates).first(lane)) count += each.ids.size();
    return count;
  }
  const std::size_t plain = plain_columns(batch);
  for (const std::uint32_t column : list) {
    const Bags* bags = bags_in(batch, plain, column);
    count += bags != nullptr ? bags->offsets[samples] : samples;
  }
  return count;
}

std::size_t ids_before(const LaneBatch& lanes, const IdSource& source, std::size_t lane) {
  std::size_t count = 0;
  for (const IdList& list : source) count += ids_before(lanes, list, lane);
  return count;
}

}  // namespace lockstep
