#include "coordinator/job/coordinator.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/version.h"
#include "replication/horizon.h"

namespace lockstep {
namespace {

JobRecord take_up(Journal& journal, Files& files, const std::optional<JobOrder>& order) {
  std::vector<JobRecord> records = journal.jobs();
  if (!order) {
    if (records.empty()) throw failure("the journal holds no job");
    JobRecord& last = records.back();
    std::vector<std::string> warnings;
    (last.ended ? last.ended->checkpoint : last.order.checkpoint) =
        CheckpointDir(files, last.order.job.output.dir).latest_sound(warnings);
    return last;
  }
  const auto known =
      std::ranges::find(records, order->id, [](const JobRecord& record) { return record.order.id; });
  if (known == records.end() || known->ended) journal.add(*order);
  return {*order, known == records.end() ? GenerationRecord{} : known->generation};
}

}  // namespace

Coordinator::Coordinator(Runtime& runtime, Network& network, Engine& engine, std::shared_ptr<Journal> journal,
                         const Address<JobEvent>& observer)
    : Actor(runtime,
            [observer](const Crashed& crashed) {
              observer(event::Ended{event::Ended::How::kFailed, {}, crashed.error});
            }),
      network_(network),
      engine_(engine),
      journal_(std::move(journal)),
      observer_(observer) {}

void Coordinator::on(Open open) {
  offload(engine_.disk(), [journal = journal_, &files = runtime().files(), order = std::move(open.order)] {
    return Opened{take_up(*journal, files, order)};
  });
}

void Coordinator::on(Opened opened) {
  if (opened.record.ended) return observer_(*opened.record.ended);
  stall_after_ = opened.record.order.job.cluster.stall_after;
  driver_ = std::make_shared<JobDriver>(runtime(), network_, engine_, journal_, std::move(opened.record),
                                        observer_, address<JobDriver::Release>());
  if (resize_) driver_->tell(*resize_);
  if (stopping_) driver_->tell(JobDriver::Stop{});
  for (NetworkEvent& event : std::exchange(before_opening_, {})) on(std::move(event));
  after(kHeartbeatEvery, Tick{});
}

void Coordinator::on(JobDriver::Stop stop) {
  stopping_ = true;
  if (driver_) driver_->tell(stop);
}

void Coordinator::on(JobDriver::Resize resize) {
  resize_ = resize;
  if (driver_) driver_->tell(resize);
}

void Coordinator::on(Tick /*tick*/) {
  if (closed_) return;
  std::vector<PeerId> silent;
  for (auto& [peer, seat] : seats_) {
    seat.silence += kHeartbeatEvery;
    // A healthy worker can miss one tick, since its beats keep their own time.
    if (seat.silence > std::max<Duration>(stall_after_, 2 * kHeartbeatEvery)) silent.push_back(peer);
  }
  for (const PeerId peer : silent)
    drop(peer, fmt::format("it sent no heartbeat for {:g} s", seconds(stall_after_)));
  driver_->tell(JobDriver::Tick{});
  after(kHeartbeatEvery, Tick{});
}

void Coordinator::on(Close /*close*/) {
  closed_ = true;
  for (const auto& [peer, seat] : std::exchange(seats_, {})) network_.send(peer, message::Dismiss{});
  for (NetworkEvent& event : std::exchange(before_opening_, {})) on(std::move(event));
}

void Coordinator::on(NetworkEvent event) {
  if (!driver_ && !closed_) return before_opening_.push_back(std::move(event));
  if (const auto* gone = std::get_if<Disconnected>(&event)) return drop(gone->peer, gone->cause);
  auto& received = std::get<Received>(event);
  const auto seat = seats_.find(received.peer);
  if (seat == seats_.end()) {
    if (auto* hello = std::get_if<message::Hello>(&received.message)) admit(received.peer, std::move(*hello));
    return;
  }
  seat->second.silence = {};
  const auto* beat = std::get_if<message::Heartbeat>(&received.message);
  if (beat != nullptr && beat->stuck_for > seconds(stall_after_))
    return drop(received.peer, "it sent heartbeats, but made no progress in " + beat->stuck_in);
  driver_->tell(std::move(received));
}

void Coordinator::admit(PeerId peer, message::Hello hello) {
  if (closed_) return network_.send(peer, message::Dismiss{});
  if (hello.build != build_name()) {
    const std::string cause = fmt::format("its build is {}, not {}", hello.build, build_name());
    observer_(event::Warning{fmt::format("{} is turned away: {}", hello.name, cause)});
    return network_.send(peer, message::Dismiss{cause});
  }
  const auto earlier =
      std::ranges::find(seats_, hello.address, [](const auto& seat) { return seat.second.address; });
  if (earlier != seats_.end()) drop(PeerId{earlier->first}, "it came back on another connection");
  seats_.emplace(peer, Seat{hello.address});
  network_.send(peer, message::Heartbeat{});  // Now it knows that the address is a coordinator's.
  driver_->tell(JobDriver::Joined{peer, std::move(hello)});
}

void Coordinator::drop(PeerId peer, const std::string& cause) {
  if (unseat(peer, cause)) driver_->tell(JobDriver::Lost{peer, cause});
}

bool Coordinator::unseat(PeerId peer, const std::string& cause) {
  if (seats_.erase(peer) == 0) return false;
  network_.send(peer, message::Dismiss{cause});
  network_.close(peer);
  return true;
}

}  // namespace lockstep
