#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/job/job_driver.h"

namespace lockstep {

// The actor that keeps the membership: who has joined, and who has died, frozen or stuck. It offers its
// workers to the job's driver.
class Coordinator : public Actor<Coordinator> {
 public:
  // Starts the job, or takes it up where the journal has it. With no order, it takes up the journal's last
  // job, or reports how that ended.
  struct Open {
    std::optional<JobOrder> order;
  };
  // Sends every worker away.
  struct Close {};

  // From its own timers and offloaded work.
  struct Opened {
    JobRecord record;
  };
  struct Tick {};

  // `network` already takes calls, and must deliver to this actor.
  Coordinator(Runtime& runtime, Network& network, Engine& engine, std::shared_ptr<Journal> journal,
              const Address<JobEvent>& observer);

  void on(Open open);
  void on(Opened opened);
  void on(Tick);
  void on(Close);
  void on(NetworkEvent event);
  void on(JobDriver::Stop stop);
  void on(JobDriver::Resize resize);
  void on(const JobDriver::Release& release) { unseat(release.peer, release.cause); }

 private:
  struct Seat {
    std::string address;
    // Counted in ticks and not by the clock, so that a coordinator which was itself suspended blames nobody.
    Duration silence{0};
  };

  void admit(PeerId peer, message::Hello hello);
  void drop(PeerId peer, const std::string& cause);
  bool unseat(PeerId peer, const std::string& cause);

  Network& network_;
  Engine& engine_;
  std::shared_ptr<Journal> journal_;
  Address<JobEvent> observer_;
  Duration stall_after_{0};
  std::shared_ptr<JobDriver> driver_;
  std::vector<NetworkEvent> before_opening_;
  std::map<PeerId, Seat> seats_;
  std::optional<JobDriver::Resize> resize_;
  bool stopping_ = false;
  bool closed_ = false;
};

}  // namespace lockstep
