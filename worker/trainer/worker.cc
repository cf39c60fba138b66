#include "worker/trainer/worker.h"

#include <algorithm>
#include <filesystem>

#include "base/log.h"
#include "base/version.h"
#include "job/init/initial_weights.h"
#include "store/checkpoint/checkpoint.h"
#include "store/checkpoint/shard_file.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

std::shared_ptr<ShardState> new_holding(const Workload& workload, const message::Start& start, Files& files) {
  const auto shard = std::make_shared<Shard>(workload.shard_setup());
  const SlotSet slots = workload.placement.held_by(start.rank);
  if (!start.checkpoint.empty()) {
    // The coordinator has checked it too, but earlier, and perhaps through another machine's cache.
    const CheckpointDir shelf(files, std::filesystem::path(start.checkpoint).parent_path().parent_path());
    restore_shard(*shard, slots, files, start.checkpoint, shelf.read(start.tally.step).shards);
  } else if (start.sources.empty() && workload.model.ancestry) {
    InitialWeights(files, workload.job).load(*shard, slots, *workload.model.ancestry);
  } else if (start.sources.empty()) {
    shard->seed(slots);
  }
  return std::make_shared<ShardState>(shard, start);
}

// Making a rendezvous opens a socket and starts a thread, which last until all the members have joined.
message::Ready readiness(const message::Start& start, const Engine::Fabric& fabric) {
  if (!start.nccl || start.rank != 0 || !fabric.nccl) return {start.generation};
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
      on_leaving_(on_leaving) {}

void Worker::on(Join /*join*/) {
  network_.deliver_to(address<NetworkEvent>());
  address_ = network_.listen(settings_.listen);
  on(Dial{});
  after(kHeartbeatEvery, Beat{});
}

void Worker::on(Dial /*dial*/) {
  if (left_) return;
  coordinator_ = network_.connect(settings_.coordinator);
  const Kernels& kernels = *engine_.kernels();
  to_coordinator(message::Hello{settings_.name, address_, settings_.host, build_name(), kernels.processor(),
                                kernels.device().kind(), draining_,
                                engine_.fabric().nccl ? engine_.fabric().gpu : "", settings_.classes});
}

void Worker::on(Drain /*drain*/) {
  if (!std::exchange(draining_, true)) to_coordinator(message::Drain{});
}

void Worker::on(Beat /*beat*/) {
  if (left_) return;
  message::Heartbeat beat{generation_, std::exchange(heard_, false)};
  const std::array<Engine::Activity, Engine::kQueues> queues = engine_.activity();
  for (std::size_t i = 0; i < queues.size(); ++i) {
    Pulse& pulse = pulses_[i];
    const bool moved = std::exchange(pulse.count, queues[i].pulse) != queues[i].pulse;
    pulse.still = queues[i].busy && !moved ? pulse.still + kHeartbeatEvery : Duration(0);
    beat.active = beat.active || moved || queues[i].busy;
    const double stuck_for = seconds(pulse.still) / (queues[i].on_disk ? kDiskAllowance : 1);
    if (stuck_for <= beat.stuck_for) continue;
    beat.stuck_for = stuck_for;
    beat.stuck_in = queues[i].doing;
  }
  beat.wait = wait();
  if (session_.trainer) {
    beat.pace = session_.trainer->pace();
    beat.spent = session_.trainer->spent();
  }
  to_coordinator(std::move(beat));
  after(kHeartbeatEvery, Beat{});
}

message::Wait Worker::wait() const {
  if (!session_.owner) return {};
  return std::min({session_.mover->wait(), session_.trainer->wait(), session_.reducer->wait(session_.rank),
                   session_.owner->wait()},
                  message::is_earlier);
}

void Worker::on(NetworkEvent event) {
  if (left_) return;
  if (const auto* gone = std::get_if<Disconnected>(&event))
    return gone->peer == coordinator_ ? lost_coordinator(gone->cause) : lost_member(*gone);
  auto& [peer, message] = std::get<Received>(event);
  if (peer == coordinator_) return from_coordinator(std::move(message));
  from_member(std::move(message), false);
}

void Worker::to_coordinator(Message message) {
  if (coordinator_ != 0) network_.send(coordinator_, std::move(message));
}

void Worker::to_member(std::uint32_t rank, Message message) {
  if (rank == session_.rank) return from_member(std::move(message), true);
  PeerId& link = session_.links.at(rank);
  if (link == 0) link = network_.connect(session_.addresses[rank]);
  network_.send(link, std::move(message));
}

void Worker::from_coordinator(Message message) {
  welcomed_ = true;
  alone_since_.reset();
  if (const auto* dismiss = std::get_if<message::Dismiss>(&message)) {
    if (dismiss->cause.empty()) return leave({});
    return leave(failure("the coordinator dropped this worker: " + dismiss->cause));
  }
  if (const auto* order = std::get_if<message::Fence>(&message)) return fence(order->generation);
  if (!is_of(message, generation_)) return;
  heard_ = true;
  if (auto* start = std::get_if<message::Start>(&message)) return begin(std::move(*start));
  if (const auto* assign = std::get_if<message::Assign>(&message)) {
    if (!session_.owner) {
      end_session();
      return drop_holding();
    }
    return take_lanes(*assign);
  }
  if (!session_.owner) return;
  if (const auto* commit = std::get_if<message::Commit>(&message)) {
    tell_profiler(commit->verdict.after.step);
    session_.owner->tell(*commit);
    return session_.trainer->tell(*commit);
  }
  if (auto* save = std::get_if<message::Save>(&message)) return session_.owner->tell(std::move(*save));
  if (std::holds_alternative<message::Push>(message)) from_member(std::move(message), false);
}

void Worker::from_member(Message message, bool local) {
  if (!is_of(message, generation_)) return;
  heard_ = true;
  if (auto* fetch = std::get_if<message::Fetch>(&message)) {
    if (session_.mover) return session_.mover->tell(std::move(*fetch));
    // The asker had its Start first.
    if (early_fetches_.size() < kSlots) early_fetches_.push_back(std::move(*fetch));
    return;
  }
  if (!session_.owner) return;
  if (auto* parcel = std::get_if<message::Parcel>(&message)) return session_.mover->tell(std::move(*parcel));
  if (auto* pull = std::get_if<message::Pull>(&message)) return session_.owner->tell(std::move(*pull));
  if (auto* answer = std::get_if<message::Pulled>(&message))
    return session_.trainer->tell(std::move(*answer));
  if (auto* copy = std::get_if<message::Copy>(&message)) return session_.owner->tell(std::move(*copy));
  if (auto* push = std::get_if<message::Push>(&message)) {
    for (message::Pull& pull : std::exchange(push->pulls, {})) session_.owner->tell(std::move(pull));
    session_.reducer->tell(Reducer::Piece{std::move(*push), local});
  }
}

void Worker::lost_coordinator(const std::string& cause) {
  coordinator_ = 0;
  end_session();
  const Moment now = runtime().now();
  if (!alone_since_) alone_since_ = now;
  const Duration alone = now - *alone_since_;
  if (!welcomed_ || alone >= settings_.patience)
    return leave(failure("lost the coordinator at " + settings_.coordinator + ": " + cause));
  after(std::clamp<Duration>(alone / 2, 20ms, 500ms), Dial{});
}

void Worker::lost_member(const Disconnected& peer) {
  const auto link = std::ranges::find(session_.links, peer.peer);
  if (link == session_.links.end()) return;
  to_coordinator(
      message::PeerLost{generation_, static_cast<std::uint32_t>(link - session_.links.begin()), peer.cause});
}

// The session's actors go, and with them their work that has not begun. So the report, which queues behind
// the rest, describes a holding that can no longer change.
void Worker::fence(message::Generation generation) {
  end_session();
  if (std::exchange(generation_, generation).job != generation.job) drop_holding();
  if (!holding_) return to_coordinator(message::Fenced{generation});
  offload(engine_.owning(), [holding = holding_, generation] { return holding->report(generation); });
}

void Worker::begin(message::Start start) {
  if (!start.keep) drop_holding();
  session_ = {start.rank, start.addresses, std::vector<PeerId>(start.addresses.size())};
  // A job that cannot be set up fails by itself; the worker lives on.
  engine_.loading().push([start = std::move(start), devices = engine_.devices(), fabric = engine_.fabric(),
                          holding = holding_, &files = runtime().files(), prepared = address<Prepared>(),
                          failed = address<message::Failed>()] {
    try {
      const auto workload = std::make_shared<const Workload>(start, devices);
      expect(holding || !start.keep, "an order to keep shards that are not here");
      prepared({start, workload, holding ? holding : new_holding(*workload, start, files),
                readiness(start, fabric)});
    } catch (...) {
      failed({start.generation, current_error()});
    }
  });
}

void Worker::on(Prepared prepared) {
  if (prepared.start.generation != generation_ || session_.addresses.empty()) return;
  holding_ = prepared.holding;
  const Workload& workload = *prepared.workload;
  const std::uint64_t step = prepared.start.tally.step;
  const Address<Crashed> supervisor = [failed = address<message::Failed>(), generation = generation_](
                                          const Crashed& crashed) { failed({generation, crashed.error}); };
  // The session's actors end with it, so they never use this after it has changed.
  const Post post{[this](std::uint32_t rank, Message message) { to_member(rank, std::move(message)); },
                  [this](Message message) { to_coordinator(std::move(message)); }};
  session_.workload = prepared.workload;
  session_.mover = std::make_shared<Mover>(runtime(), supervisor, engine_, prepared.workload, holding_, post,
                                           std::move(prepared.ready));
  session_.mover->tell(std::move(prepared.start));
  for (message::Fetch& fetch : std::exchange(early_fetches_, {})) session_.mover->tell(std::move(fetch));
  if (workload.rank >= workload.placement.owners()) return;

  session_.trainer = std::make_shared<Trainer>(runtime(), supervisor, engine_, prepared.workload, step, post);
  session_.owner = std::make_shared<Owner>(runtime(), supervisor, engine_, prepared.workload, holding_, step,
                                           post, session_.trainer->address<Trainer::Applied>());
  session_.reducer = std::make_shared<Reducer>(
      runtime(), supervisor, engine_.owning(),
      Reducer::Setup{workload.kernels, workload.layout(), workload.placement,
                     static_cast<std::uint32_t>(workload.job.train.lanes), workload.horizon.window},
      step, session_.owner->address<Reducer::Summed>(),
      [gathered = session_.trainer->address<Trainer::Gathered>()] { gathered({}); });
}

// On the queue that applies the commit, so that all of a step's work is between the two calls.
void Worker::tell_profiler(std::uint64_t committed) {
  const bool begins = committed + 1 == settings_.profiled_step;
  if (!begins && committed != settings_.profiled_step) return;
  offload(engine_.owning(),
          [kernels = engine_.kernels(), begins] { kernels->device().set_profiling(begins); });
}

void Worker::take_lanes(const message::Assign& assign) {
  session_.owner->tell(Owner::Run{});
  if (!assign.lane_counts.empty() && !session_.exchange && engine_.fabric().nccl) {
    // The likeliest cause is another's death, so it is reported as a broken link is.
    const auto broken = [lost = address<message::PeerLost>(), generation = generation_, rank = session_.rank](
                            const Crashed& crashed) { lost({generation, rank, crashed.error.cause()}); };
    session_.exchange = std::make_shared<Exchange>(runtime(), broken, engine_, session_.workload,
                                                   session_.trainer->address<DenseFloats>(),
                                                   session_.reducer->address<Reducer::Piece>());
    session_.trainer->tell(Trainer::UseExchange{session_.exchange->address<Exchange::Computed>()});
    session_.owner->tell(Owner::LendTo{session_.exchange->address<Exchange::Lent>(),
                                       session_.exchange->address<Exchange::Served>()});
  }
  if (session_.exchange) session_.exchange->tell(assign);
  session_.trainer->tell(assign);
}

// The holding stays: if the error touched it, it knows. But a broken GPU needs a new process, and to the
// others that is a lost worker.
void Worker::on(const message::Failed& failed) {
  if (left_) return;
  for (std::size_t rank = 0; rank < engine_.devices().size(); ++rank) {
    if (engine_.devices().device(rank).is_broken()) return leave(failed.error);
  }
  if (failed.generation != generation_) return;
  to_coordinator(failed);
  end_session();
}

void Worker::end_session() {
  early_fetches_.clear();
  for (const PeerId link : std::exchange(session_, {}).links) {
    if (link != 0) network_.close(link);
  }
}

// Freeing a large shard takes time.
void Worker::drop_holding() {
  if (holding_) engine_.owning().push([holding = std::exchange(holding_, {})]() mutable { holding.reset(); });
}

void Worker::leave(std::optional<Error> error) {
  left_ = true;
  end_session();
  on_leaving_({std::move(error)});
}

}  // namespace lockstep
