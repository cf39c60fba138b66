#pragma once

#include "data/samples.h"
#include "data/schema.h"
#include "devices/device.h"
#include "job/batch_ids.h"
#include "ops/graph/feed.h"
#include "ops/graph/weights.h"

namespace lockstep {

// The floats of a batch in a device's memory, padded to a number of places.
class BatchFeed {
 public:
  BatchFeed() = default;
  BatchFeed(const Batch& batch, const Schema& schema, const WeightLayout& layout, std::size_t places,
            Device& device);

  // It lacks the tables, and what training adds.
  const Feed& feed() const { return feed_; }

 private:
  // The arrays of a BagFeed. They are empty if its source has no bags.
  struct Cells {
    Array<std::uint32_t> offsets;
    Array<float> weights;
  };

  static Cells cells_of(const Batch& batch, std::size_t plain, const IdSource& source, Device& device);

  Array<float> numbers_;
  Array<float> labels_;
  Array<std::uint32_t> offsets_;
  Array<float> values_;
  Array<float> sample_weights_;
  std::vector<Cells> cells_;  // By id source.
  Feed feed_;
};

}  // namespace lockstep
