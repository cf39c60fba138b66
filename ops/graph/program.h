#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "ops/graph/plan.h"

namespace lockstep {

// A graph compiled for one device and one height of lane. Safe from any thread.
class Program {
 public:
  // The dense weights of one step, as the kernels read them.
  struct Weights {
    Array<float> flat;
    Bytes packed;
  };

  Program(std::shared_ptr<const Graph> graph, std::shared_ptr<Kernels> kernels, std::size_t lane_rows,
          Purpose purpose, Precision wanted = Precision::kFp32);

  // Hears that a dense gradient is final from element `from` on, while the backward pass goes on below it.
  // `from` is a multiple of kDenseBlock, and falls from call to call until it is 0. Calls come from any of
  // the pool's threads, one at a time.
  using Finished = std::function<void(const Array<float>& sum, std::size_t from)>;

  Weights load(Array<float> flat) const;

  // Runs `lanes` lanes of the feed, a power of two, from its lane `first`. It fills in their losses and table
  // gradients, and returns the sum of their dense gradients in the binary tree.
  Array<float> gradient(const Weights& weights, const Feed& feed, std::size_t first, std::size_t lanes,
                        const Finished& finished = {}) const;

  // Writes the scores of the feed's samples, which fill at most one lane.
  void predict(const Weights& weights, const Feed& feed, Matrix scores) const;

 private:
  class Launch;
  class Junction;

  Array<float> workspace_for(std::size_t lanes) const;
  Packing packing_of(std::size_t node) const;
  // One launch after another, in one workspace.
  Array<float> gradient_in_turns(const Weights& weights, const Feed& feed, std::size_t first,
                                 std::size_t lanes, const Finished& finished) const;

  std::shared_ptr<const Graph> graph_;
  std::shared_ptr<Kernels> kernels_;
  std::size_t lane_rows_;
  Purpose purpose_;
  Precision precision_;
  Plan plan_;
  std::vector<std::size_t> packed_offsets_;  // By node, then the total.
  std::size_t launch_lanes_;
  Array<float> one_;
};

// sum += other, as one node of the lane tree.
void add_into(Kernels& kernels, const Array<float>& sum, const Array<float>& other);

}  // namespace lockstep
