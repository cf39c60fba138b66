#pragma once

#include <map>
#include <memory>
#include <utility>

#include "actors/actor.h"
#include "job/lanes.h"
#include "ops/graph/weights.h"
#include "ops/kernels/kernels.h"
#include "store/tables/placement.h"
#include "transport/messages/messages.h"

namespace lockstep {

// The actor that finishes the lane tree. It gathers the subtrees of an owner's gradient, in any order, adds
// large strips as soon as both halves of a subtree are there, and sends on one push that has all. It lives
// with that owner, or with the coordinator.
class Reducer : public Actor<Reducer> {
 public:
  struct Setup {
    std::shared_ptr<Kernels> kernels;
    WeightLayout layout;
    tables::Placement placement;
    std::uint32_t lanes = 0;
    std::uint64_t window = 0;  // How many steps may be in flight beyond the earliest.
  };

  struct Piece {
    message::Push push;
    bool on_device = false;  // Else its floats are in the host's memory.
  };

  // Its floats are on the device, and its strips in order.
  struct Summed {
    message::Push push;
  };

  // One subtree's share of a strip, or of the tables and the loss.
  struct Term {
    LaneSpan lanes;
    ParameterSlice floats;
    numeric::ExactSum loss;
    bool on_device = false;
  };

  // Of one strip, by first lane and count of lanes: the subtrees whose siblings have yet to come.
  using PartialSums = std::map<std::pair<std::uint32_t, std::uint32_t>, DensePiece>;

  // Of one step of one owner. Only the queue touches it.
  struct Result {
    message::Push whole;
    std::vector<PartialSums> strips;
  };

  // `on_gathered` runs when a step has all its pushes, before they are summed.
  Reducer(
      Runtime& runtime, Address<Crashed> supervisor, WorkQueue& queue, Setup setup, std::uint64_t first_step,
      Address<Summed> receiver, Task on_gathered = [] {});

  void on(Piece piece);
  void on(Summed summed) { receiver_(std::move(summed)); }

  message::Wait wait(std::uint32_t owner) const;

 private:
  struct Sum {
    std::uint32_t lanes = 0;
    std::map<std::uint32_t, LaneSpan> arrived;  // By first lane, until all have.
    std::vector<Term> waiting;                  // For the queue.
  };

  // One step of one owner.
  struct Gathering {
    std::vector<Sum> sums;  // By strip, then the tables'.
    std::size_t open = 0;
    std::shared_ptr<Result> result;
  };

  struct Steps {
    std::uint64_t earliest = 0;  // That is still open.
    std::map<std::uint64_t, Gathering> gatherings;
  };

  // The number of each of the push's strips; throws unless it fits the job.
  std::vector<std::size_t> strips_of(const message::Push& push) const;
  void gather(Gathering& gathering, Piece piece, const std::vector<std::size_t>& strips);
  // False for a repeat.
  bool admit(Sum& sum, LaneSpan lanes) const;

  WorkQueue& queue_;
  std::shared_ptr<const Setup> setup_;
  Address<Summed> receiver_;
  Task on_gathered_;
  std::uint64_t first_step_;
  std::map<std::uint32_t, Steps> by_owner_;
};

}  // namespace lockstep
