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
  return feature * 256 + static_cast<std::uint64_t>(bucket + kHalfOfTheBuckets);
}

}  // namespace

Array<std::uint64_t> ids_of(const Batch& batch, const IdSource& source) {
  if (source.empty() || batch.size == 0) return batch.ids;
  const std::size_t plain = plain_columns(batch);
  if (source.size() == plain && source.back() < plain && std::ranges::is_sorted(source)) return batch.ids;
  const std::size_t numbers = batch.numbers.size() / batch.size;
  auto ids = Array<std::uint64_t>::allocate(ids_before(batch, source, batch.size));
  std::uint64_t* next = ids.data();
  for (std::size_t sample = 0; sample < batch.size; ++sample) {
    for (const std::uint32_t column : source) {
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
  return ids;
}

std::size_t ids_before(const Batch& batch, const IdSource& source, std::size_t samples) {
  samples = std::min(samples, batch.size);
  if (samples == 0) return 0;
  if (source.empty()) return batch.offsets[samples];
  const std::size_t plain = plain_columns(batch);
  std::size_t count = 0;
  for (const std::uint32_t column : source) {
    const Bags* bags = bags_in(batch, plain, column);
    count += bags != nullptr ? bags->offsets[samples] : samples;
  }
  return count;
}

}  // namespace lockstep
