#include "worker/trainer/exchange.h"

#include <algorithm>
#include <utility>

namespace lockstep {

Exchange::Exchange(Runtime& runtime, Address<Crashed> supervisor, Engine& engine,
                   std::shared_ptr<const Workload> workload, Address<DenseFloats> trainer,
                   Address<Reducer::Piece> reducer)
    : Actor(runtime, std::move(supervisor)),
      engine_(engine),
      workload_(std::move(workload)),
      trainer_(std::move(trainer)),
      reducer_(std::move(reducer)) {}

// Aborting may take a while.
Exchange::~Exchange() {
  ended_.request_stop();
  engine_.exchanging().push([link = link_] { link->reset(); });
}

void Exchange::on(const message::Assign& assign) {
  std::vector<LaneSpan> shares;
  std::uint64_t lanes = 0;
  for (const std::uint32_t count : assign.lane_counts) {
    shares.push_back({static_cast<std::uint32_t>(lanes), count});
    lanes += count;
  }
  expect(shares.size() == workload_->placement.owners() && lanes == workload_->job.train.lanes &&
             shares[workload_->rank].count == assign.lane_count,
         "shares that are not the job's lanes");
  const bool first = shares_.empty();
  shares_[assign.first_step] = std::move(shares);
  if (!first) return;
  // Only the coordinator can tell a slow member from a broken link, so there is no time limit here.
  const Patience patience{std::chrono::years(1), ended_.get_token()};
  offload(engine_.exchanging(), [link = link_, nccl = engine_.fabric().nccl, workload = workload_, patience,
                                 id = std::string(assign.rendezvous.bytes().text())] {
    *link = nccl->join(id, workload->rank, workload->placement.owners(),
                       {workload->kernels, &workload->device()}, patience);
  });
}

const std::vector<LaneSpan>& Exchange::shares_at(std::uint64_t step) {
  while (shares_.size() > 1 && std::next(shares_.begin())->first <= step) shares_.erase(shares_.begin());
  return shares_.begin()->second;
}

template <class Move>
void Exchange::use_link(Move move) {
  offload(engine_.exchanging(), [link = link_, workload = workload_, move = std::move(move)] {
    Link carrier = std::move(*link);
    if (!carrier) return;
    move(*workload, DenseRoutes(workload->placement, workload->rank, workload->device(), *carrier));
    *link = std::move(carrier);
  });
}

void Exchange::on(Lent lent) {
  const std::uint64_t step = lent.runs.step;
  const std::vector<LaneSpan>& shares = shares_at(step);
  use_link([shares, runs = std::move(lent.runs), trainer = trainer_](const Workload& workload,
                                                                     const DenseRoutes& routes) {
    Array<float> flat = routes.gather_weights(shares, runs.arrays, workload.layout().dense_size);
    if (!flat.empty()) trainer({runs.step, {std::move(flat)}});
  });
  if (shares[workload_->rank].count == 0) on(Computed{{step}});
}

void Exchange::on(Served served) {
  served_ = served;
  scatter_if_served();
}

void Exchange::on(Computed computed) {
  unsent_ = std::move(computed.sums);
  scatter_if_served();
}

void Exchange::scatter_if_served() {
  if (!unsent_ || served_.step != unsent_->step) return;
  DenseFloats& gradients = *unsent_;
  const std::vector<LaneSpan>& shares = shares_at(gradients.step);
  const auto askers = std::ranges::count_if(shares, [](LaneSpan share) { return share.count > 0; });
  if (std::cmp_less(served_.pulls, askers)) return;
  use_link([shares, sums = std::move(gradients), reducer = reducer_](const Workload& workload,
                                                                     const DenseRoutes& routes) {
    for (DenseRoutes::Term& term : routes.scatter_gradients(shares, sums.arrays)) {
      if (term.strips.empty()) continue;
      reducer({{workload.generation,
                sums.step,
                workload.rank,
                term.lanes.first,
                term.lanes.count,
                {std::move(term.strips)}},
               true});
    }
  });
  unsent_.reset();
}

}  // namespace lockstep
