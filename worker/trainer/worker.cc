#include "worker/trainer/worker.h"

#include <algorithm>
#include <filesystem>

#include "base/log.h"
#include "job/init/initial_weights.h"
#include "store/checkpoint/checkpoint.h"
#include "store/checkpoint/shard_file.h"

namespace lockstep {
namespace {

std::shared_ptr<ShardState> new_state(const Workload& workload, const message::Start& start,
                                      storage::Files& files) {
  const auto shard = std::make_shared<Shard>(workload.shard_setup());
  const tables::SlotSet slots = workload.placement.held_by(start.rank);
  if (!start.job.checkpoint.empty()) {
    // The coordinator has checked it too, but earlier, and perhaps through another machine's cache.
    const checkpoint::CheckpointDir checkpoints(
        files, std::filesystem::path(start.job.checkpoint).parent_path().parent_path());
    checkpoint::restore_shard(*shard, slots, files, start.job.checkpoint,
                              checkpoints.read(start.job.tally.step).shards);
  } else if (start.sources.empty() && workload.model.warm_start) {
    init::InitialWeights(files, workload.job).load(*shard, slots, workload.model);
  } else if (start.sources.empty()) {
    shard->seed(slots);
  }
  return std::make_shared<ShardState>(shard, start);
}

// Making a rendezvous opens a socket and starts a thread, which last until all the members have joined.
message::Ready readiness(const message::Start& start, const Engine::Fabric& fabric) {
  if (!start.job.nccl || start.rank != 0 || !fabric.nccl) return {start.generation};
  try {
    const std::string id = fabric.nccl->unique_id();
    return {start.generation, Array<std::uint8_t>(Bytes::copy_of(id.data(), id.size()))};
  } catch (const Error& error) {
    log_line("warning: " + falling_back(error.cause(), "UCX for dense weights and gradients"));
    return {start.generation};
  }
}

}  // namespace

Worker::Worker(Runtime& runtime, Network& network, Engine& engine, Settings settings,
               const Address<Left>& on_leaving)
    : Actor(runtime, [on_leaving](const Crashed& crashed) { on_leaving({crashed.error}); }),
      network_(network),
      engine_(engine),
      settings_(std::move(settings)),
      on_leaving_(on_leaving),
      replica_(
          runtime, [this](const Crashed& crashed) { leave(crashed.error); }, network, network,
          {settings_.coordinator}, *this),
      activity_(engine) {}

void Worker::on(Join /*join*/) {
  network_.deliver_to(address<NetworkEvent>());
  address_ = network_.listen(settings_.listen);
  replica_.open();
}

message::Hello Worker::hello() {
  return {.name = settings_.name,
          .address = address_,
          .host = settings_.host,
          .processor = engine_.kernels()->processor(),
          .gpu = engine_.fabric().nccl ? engine_.fabric().gpu : "",
          .classes = settings_.classes};
}

message::Heartbeat Worker::heartbeat() {
  message::Heartbeat beat = activity_.sample();
  beat.active = std::exchange(heard_, false) || beat.active;
  if (!actors_.owner) return beat;
  beat.wait = std::min(
      {replica_.wait(), actors_.trainer->wait(), actors_.checker->wait(), actors_.evaluator->wait(),
       actors_.workload->is_resident ? message::Wait() : actors_.reducer->wait(actors_.workload->rank),
       actors_.owner->wait()},
      message::is_earlier);
  beat.pace = actors_.trainer->pace();
  beat.spent = actors_.trainer->spent();
  return beat;
}

void Worker::on(NetworkEvent event) {
  auto* received = std::get_if<Received>(&event);
  const bool is_current = received != nullptr && is_of(received->message, replica_.generation());
  heard_ = heard_ || is_current;
  if (replica_.uplink().carries(event)) return replica_.receive_from_coordinator(std::move(event));
  if (!replica_.receive_from_peer(event) && is_current) from_member(std::move(received->message), false);
}

void Worker::from_coordinator(Message message) {
  if (!actors_.owner) return;
  if (const auto* commit = std::get_if<message::Commit>(&message)) {
    tell_profiler(commit->verdict.after.step);
    actors_.owner->tell(*commit);
    if (actors_.evaluator->has_weights()) actors_.evaluator->tell(Evaluator::Forget{});
    return actors_.trainer->tell(*commit);
  }
  if (const auto* assign = std::get_if<message::Assign>(&message)) return take_lanes(*assign);
  if (auto* save = std::get_if<message::Save>(&message)) return actors_.owner->tell(std::move(*save));
  if (auto* score = std::get_if<message::Score>(&message)) return actors_.evaluator->tell(std::move(*score));
  if (const auto* request = std::get_if<message::Recompute>(&message)) return actors_.checker->tell(*request);
  if (std::holds_alternative<message::Push>(message) || std::holds_alternative<message::Pull>(message))
    from_member(std::move(message), false);
}

void Worker::from_member(Message message, bool local) {
  if (!actors_.owner) return;
  if (auto* pull = std::get_if<message::Pull>(&message)) return actors_.owner->tell(std::move(*pull));
  if (auto* answer = std::get_if<message::Pulled>(&message)) {
    if (answer->to_score) return actors_.evaluator->tell(std::move(*answer));
    return answer->to_check ? actors_.checker->tell(std::move(*answer))
                            : actors_.trainer->tell(std::move(*answer));
  }
  if (auto* copy = std::get_if<message::Copy>(&message)) return actors_.owner->tell(std::move(*copy));
  if (auto* push = std::get_if<message::Push>(&message)) {
    for (message::Pull& pull : std::exchange(push->pulls, {})) actors_.owner->tell(std::move(pull));
    actors_.reducer->tell(Reducer::Piece{std::move(*push), local});
  }
}

void Worker::on_dismissed(const message::Dismiss& dismiss) {
  if (dismiss.reason == message::Dismiss::Reason::kReleased) return leave({});
  leave(failure("the coordinator dropped this worker: " + dismiss.cause));
}

void Worker::on_coordinator_lost(const Disconnected& end) {
  actors_ = {};
  replica_.halt();
  const replication::Uplink& uplink = replica_.uplink();
  if (!uplink.has_ever_connected() || uplink.time_alone() >= settings_.patience)
    leave(failure("lost the coordinator at " + settings_.coordinator + ": " + end.cause));
}

// The step's actors go, and with them their work that has not begun. So the report, which queues behind the
// rest, describes a state that can no longer change.
void Worker::on_fence(message::Generation last) {
  actors_ = {};
  const message::Generation generation = replica_.generation();
  if (last.group != generation.group) drop_state();
  if (!state_) return replica_.report({generation});
  offload(engine_.owning(), [state = state_, generation] { return state->report(generation); });
}

template <class Work>
void Worker::attempt(WorkQueue& queue, Work work) {
  queue.push([work = std::move(work), done = address<std::invoke_result_t<Work>>(),
              failed = generation_supervisor()] {
    try {
      done(work());
    } catch (...) {
      failed({current_error()});
    }
  });
}

Address<Crashed> Worker::generation_supervisor() {
  return [failed = address<message::Failed>(), generation = replica_.generation()](const Crashed& crashed) {
    failed({generation, crashed.error});
  };
}

void Worker::on_start(message::Start start) {
  if (!start.keep) drop_state();
  attempt(engine_.loading(), [start = std::move(start), devices = engine_.devices(),
                              fabric = engine_.fabric(), state = state_, &files = runtime().files()] {
    const auto workload = std::make_shared<const Workload>(start, devices);
    expect(state || !start.keep, "an order to keep shards that are not here");
    return Prepared{start, workload, state ? state : new_state(*workload, start, files),
                    readiness(start, fabric)};
  });
}

void Worker::on(Prepared prepared) {
  if (prepared.start.generation != replica_.generation() ||
      replica_.phase() != replication::Replica::Phase::kStarting)
    return;
  state_ = prepared.state;
  if (prepared.start.rank < prepared.start.owner_count)
    start_step_actors(prepared.workload, prepared.start.job.tally.step);
  replica_.move_slots(
      engine_.owning(), {{ShardState::kId, state_}},
      [state = state_, start = std::move(prepared.start)] { state->resume(start); },
      std::move(prepared.ready), generation_supervisor());
}

void Worker::start_step_actors(std::shared_ptr<const Workload> workload, std::uint64_t step) {
  const Address<Crashed> supervisor = generation_supervisor();
  const auto to_member = [this, own_rank = workload->rank](std::uint32_t rank, Message message) {
    rank == own_rank ? from_member(std::move(message), true)
                     : replica_.send_to_member(rank, std::move(message));
  };
  const Outbox outbox{to_member,
                      [this](Message message) { replica_.send_to_coordinator(std::move(message)); }};
  actors_.trainer = std::make_shared<Trainer>(runtime(), supervisor, engine_, workload, state_, step, outbox);
  actors_.checker = std::make_shared<Checker>(runtime(), supervisor, engine_, workload, outbox);
  actors_.evaluator = std::make_shared<Evaluator>(runtime(), supervisor, engine_, workload, outbox);
  actors_.owner = std::make_shared<Owner>(runtime(), supervisor, engine_, workload, state_, step, outbox,
                                          actors_.trainer->address<Trainer::Applied>());
  actors_.reducer = std::make_shared<Reducer>(
      runtime(), supervisor, engine_.owning(),
      Reducer::Setup{workload->kernels, workload->layout(), workload->placement,
                     static_cast<std::uint32_t>(workload->job.train.lanes), workload->lookahead.window},
      step, actors_.owner->address<Reducer::Summed>(),
      [gathered = actors_.trainer->address<Trainer::Gathered>()] { gathered({}); });
  actors_.workload = std::move(workload);
}

void Worker::on_activate() {
  if (!actors_.owner) {
    replica_.halt();
    return drop_state();
  }
  attempt(engine_.owning(), [workload = actors_.workload, state = state_] {
    state->activate(workload->placement.owned_by(workload->rank),
                    workload->placement.held_by(workload->rank));
    return message::Activated{workload->generation};
  });
}

// On the queue that applies the commit, so that all of a step's work is between the two calls.
void Worker::tell_profiler(std::uint64_t committed) {
  const bool begins = committed + 1 == settings_.profiled_step;
  if (!begins && committed != settings_.profiled_step) return;
  offload(engine_.owning(),
          [kernels = engine_.kernels(), begins] { kernels->device().set_profiling(begins); });
}

void Worker::take_lanes(const message::Assign& assign) {
  if (!assign.lane_counts.empty() && !actors_.exchange && engine_.fabric().nccl) {
    // The likeliest cause is another's death, so it is reported as a broken link is.
    const auto broken = [lost = address<message::PeerLost>(),
                         workload = actors_.workload](const Crashed& crashed) {
      lost({workload->generation, workload->rank, crashed.error.cause()});
    };
    actors_.exchange = std::make_shared<Exchange>(runtime(), broken, engine_, actors_.workload,
                                                  actors_.trainer->address<DenseFloats>(),
                                                  actors_.reducer->address<Reducer::Piece>());
    actors_.trainer->tell(Trainer::UseExchange{actors_.exchange->address<Exchange::Computed>()});
    actors_.owner->tell(Owner::LendTo{actors_.exchange->address<Exchange::Lent>(),
                                      actors_.exchange->address<Exchange::Served>()});
  }
  if (actors_.exchange) actors_.exchange->tell(assign);
  actors_.trainer->tell(assign);
}

// The state stays: if the error touched it, it knows. But a broken GPU needs a new process, and to the others
// that is a lost worker.
void Worker::on(const message::Failed& failed) {
  for (std::size_t rank = 0; rank < engine_.devices().size(); ++rank) {
    if (engine_.devices().device(rank).is_broken()) return leave(failed.error);
  }
  if (replica_.fail(failed)) actors_ = {};
}

// Freeing a large shard takes time.
void Worker::drop_state() {
  if (state_) engine_.owning().push([state = std::exchange(state_, {})]() mutable { state.reset(); });
}

void Worker::leave(std::optional<Error> error) {
  if (replica_.phase() == replication::Replica::Phase::kClosed) return;
  actors_ = {};
  replica_.close();
  on_leaving_({std::move(error)});
}

}  // namespace lockstep
