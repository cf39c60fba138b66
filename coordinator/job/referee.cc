#include "coordinator/job/referee.h"

namespace lockstep {

Referee::Referee(Runtime& runtime, const Address<Crashed>& supervisor, Engine& engine, message::Start start,
                 Outbox outbox)
    : Actor(runtime, supervisor),
      supervisor_(supervisor),
      engine_(engine),
      start_(std::move(start)),
      outbox_(std::move(outbox)) {
  // Owners send what the rank after theirs has pulled to the coordinator.
  start_.rank = start_.owner_count;
  start_.addresses.emplace_back();
}

void Referee::on(const message::Recompute& request) {
  offload(engine_.loading(), [start = start_, devices = engine_.devices(), request] {
    return Prepared{std::make_shared<const Workload>(start, devices), request};
  });
}

void Referee::on(Prepared prepared) {
  checker_ =
      std::make_shared<Checker>(runtime(), supervisor_, engine_, std::move(prepared.workload), outbox_);
  checker_->tell(prepared.request);
}

void Referee::on(message::Pulled answer) const {
  if (checker_) checker_->tell(std::move(answer));
}

}  // namespace lockstep
