#include "coordinator/job/coordinator.h"

#include <algorithm>

namespace lockstep {
namespace {

JobRecord take_up(Journal& journal, storage::Files& files, const std::optional<JobOrder>& order) {
  std::vector<JobRecord> records = journal.jobs();
  if (!order) {
    if (records.empty()) throw failure("the journal holds no job");
    JobRecord& last = records.back();
    std::vector<std::string> warnings;
    (last.ended ? last.ended->checkpoint : last.order.checkpoint) =
        checkpoint::CheckpointDir(files, last.order.job.output.dir).latest_sound(warnings);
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
  if (closed_) return;
  driver_ = std::make_shared<JobDriver>(runtime(), network_, engine_, journal_, std::move(opened.record),
                                        observer_);
  driver_->tell(JobDriver::Open{});
  if (resize_) driver_->tell(*resize_);
  if (stopping_) driver_->tell(JobDriver::Stop{});
  for (NetworkEvent& event : std::exchange(before_opening_, {})) on(std::move(event));
}

void Coordinator::on(JobDriver::Stop stop) {
  stopping_ = true;
  if (driver_) driver_->tell(stop);
}

void Coordinator::on(JobDriver::Resize resize) {
  resize_ = resize;
  if (driver_) driver_->tell(resize);
}

void Coordinator::on(Close /*close*/) {
  closed_ = true;
  if (driver_) driver_->dismiss_workers();
  for (NetworkEvent& event : std::exchange(before_opening_, {})) on(std::move(event));
}

void Coordinator::on(NetworkEvent event) {
  if (driver_) return driver_->tell(std::move(event));
  if (!closed_) return before_opening_.push_back(std::move(event));
  if (const auto* received = std::get_if<Received>(&event)) network_.send(received->peer, message::Dismiss{});
}

}  // namespace lockstep
