#pragma once

#include <map>
#include <memory>
#include <stop_token>

#include "worker/dense_routes.h"
#include "worker/engine.h"
#include "worker/reducer.h"
#include "worker/workload.h"

namespace lockstep {

// Of one step, on the device.
struct DenseFloats {
  std::uint64_t step = 0;
  std::vector<Array<float>> arrays;
};

// The actor that moves dense weights and gradients between the members' GPUs, in place of pulls and pushes.
// Its communicator lasts for one generation: ending the actor aborts it, so a lost rank hangs nobody.
class Exchange : public Actor<Exchange> {
 public:
  struct Lent {
    DenseFloats runs;  // The owner's.
  };
  struct Computed {
    DenseFloats sums;  // Of each of the trainer's subtrees.
  };

  Exchange(Runtime& runtime, Address<Crashed> supervisor, Engine& engine,
           std::shared_ptr<const Workload> workload, Address<DenseFloats> trainer,
           Address<Reducer::Piece> reducer);
  ~Exchange();

  void on(const message::Assign& assign);
  void on(Lent lent);
  void on(Computed computed);

 private:
  // Only the queue touches it. Once it has failed it is empty.
  using Link = std::unique_ptr<Carrier>;

  const std::vector<LaneSpan>& shares_at(std::uint64_t step);
  template <class Move>
  void use_link(Move move);

  Engine& engine_;
  std::shared_ptr<const Workload> workload_;
  Address<DenseFloats> trainer_;
  Address<Reducer::Piece> reducer_;
  std::map<std::uint64_t, std::vector<LaneSpan>> shares_;  // By first step.
  std::stop_source ended_;
  std::shared_ptr<Link> link_ = std::make_shared<Link>();
};

}  // namespace lockstep
