#pragma once

#include <map>
#include <memory>
#include <optional>
#include <stop_token>

#include "worker/engine.h"
#include "worker/trainer/dense_routes.h"
#include "worker/trainer/reducer.h"
#include "worker/trainer/workload.h"

namespace lockstep {

// Of one step, on the device.
struct DenseFloats {
  std::uint64_t step = 0;
  std::vector<Array<float>> arrays;
};

// The actor that moves dense weights and gradients between the members' GPUs, in place of pulls and pushes.
// Its communicator lasts for one generation: ending the actor aborts it, so a lost rank hangs nobody.
//
// NCCL's kernel spins until the other members make their calls, and meanwhile CUDA may hold up an allocation,
// or the loading of a kernel. So a call is made only when no member needs anything more from this GPU to make
// its own: the gradients wait until the step's table rows have been served.
class Exchange : public Actor<Exchange> {
 public:
  struct Lent {
    DenseFloats runs;  // The owner's.
  };
  struct Served {
    std::uint64_t step = 0;
    std::size_t pulls = 0;  // All that the owner has answered in it.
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
  void on(Served served);
  void on(Computed computed);

 private:
  // Only the queue touches it. Once it has failed it is empty.
  using Link = std::unique_ptr<Carrier>;

  const std::vector<LaneSpan>& shares_at(std::uint64_t step);
  void scatter_if_served();
  template <class Move>
  void use_link(Move move);

  Engine& engine_;
  std::shared_ptr<const Workload> workload_;
  Address<DenseFloats> trainer_;
  Address<Reducer::Piece> reducer_;
  std::map<std::uint64_t, std::vector<LaneSpan>> shares_;  // By first step.
  Served served_;
  std::optional<DenseFloats> unsent_;  // Gradients.
  std::stop_source ended_;
  std::shared_ptr<Link> link_ = std::make_shared<Link>();
};

}  // namespace lockstep
