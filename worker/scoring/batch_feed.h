#pragma once

#include <vector>

#include "data/schema.h"
#include "devices/device.h"
#include "job/lane_batch.h"
#include "ops/graph/feed.h"
#include "ops/model/model_graph.h"

namespace lockstep {

// All but the ids of some lanes, in a device's memory.
class BatchFeed {
 public:
  BatchFeed(const LaneBatch& lanes, const Schema& schema, const ModelGraph& graph, Device& device);

  // It lacks the tables, and what training adds.
  const Feed& feed() const { return feed_; }

 private:
  // The copy lasts as long as this does.
  template <class T>
  const T* on_device(const Array<T>& host) {
    const Array<T> copy = device_->upload(host);
    held_.push_back(copy.bytes());
    return copy.data();
  }

  void add_labels(const Batch& batch, const Schema& schema);
  BagFeed cells_of(const LaneBatch& lanes, std::size_t plain, const IdList& list);
  SequenceFeed sequence_of(const LaneBatch& lanes, std::size_t lane, const Bags& bags, std::size_t longest);
  LaneFeed lane_of(const LaneBatch& lanes, std::size_t lane, const Schema& schema,
                   const WeightLayout& layout);

  Device* device_;
  std::vector<Bytes> held_;
  Feed feed_;
};

}  // namespace lockstep
