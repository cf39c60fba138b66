#pragma once

#include <span>
#include <vector>

#include "job/lanes.h"
#include "ops/model/pass.h"
#include "worker/scoring/batch_feed.h"
#include "worker/trainer/workload.h"

namespace lockstep {

// A worker's lanes of one step, spread over its devices. What goes in and what comes out is on the first.
class MeshStep {
 public:
  struct Table {
    Array<float> rows;
    Array<std::uint32_t> index;
    std::size_t width = 0;
    std::span<const std::size_t> lane_starts;  // In `index`, with its size last.
  };

  // There is a batch for each device that has memory of its own.
  MeshStep(const Workload& workload, std::uint64_t step, LaneSpan lanes, std::span<const BatchFeed> batches,
           std::vector<Table> tables, const Array<float>& dense);

  // Runs a whole subtree of the lanes, and gives the sum of their dense gradients. `finished` hears of it
  // early only if one device computes it.
  Array<float> gradient(LaneSpan subtree, const Program::Finished& finished) const;

  // The same for a model that streams: it begins a subtree with the first leg, and returns each leg's sums.
  std::vector<DensePiece> run_leg(LaneSpan subtree, const Leg& leg, std::span<const Array<float>> weights);

  // These two are of a subtree that has run.
  Array<float> losses(LaneSpan subtree) const { return losses_on(0, subtree); }
  // A row for each of its ids.
  Array<float> id_gradients(std::size_t table, LaneSpan subtree) const {
    return id_gradients_on(0, table, subtree);
  }

 private:
  // What one device reads and writes. Virtual devices share one.
  struct Replica {
    Program::Weights weights;
    Feed feed;
    std::vector<Array<float>> inputs;
    Array<float> losses;
    std::vector<Array<float>> id_gradients;
  };

  // A subtree's lanes for each device that has some.
  std::vector<LaneSpan> parts_of(LaneSpan subtree) const;
  std::size_t replica_of(std::size_t rank) const { return rank < replicas_.size() ? rank : 0; }
  Array<float> losses_on(std::size_t rank, LaneSpan lanes) const;
  Array<float> id_gradients_on(std::size_t rank, std::size_t table, LaneSpan lanes) const;
  void bring_home(std::span<const LaneSpan> parts) const;

  const Workload& workload_;
  LaneSpan lanes_;
  std::vector<Table> tables_;
  std::vector<Replica> replicas_;
  std::vector<Pass> passes_;  // By device, between a subtree's first leg and its last.
};

}  // namespace lockstep
