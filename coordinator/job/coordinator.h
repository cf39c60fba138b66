#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/job/job_driver.h"

namespace lockstep {

// The actor that is a job's coordinator to the outside. It takes the job up from the journal, and then passes
// everything to the job's driver.
class Coordinator : public Actor<Coordinator> {
 public:
  // Starts the job, or takes it up where the journal has it. With no order, it takes up the journal's last
  // job, or reports how that ended.
  struct Open {
    std::optional<JobOrder> order;
  };
  // Sends every worker away.
  struct Close {};

  // From its own offloaded work.
  struct Opened {
    JobRecord record;
  };

  // `network` already takes calls, and must deliver to this actor.
  Coordinator(Runtime& runtime, Network& network, Engine& engine, std::shared_ptr<Journal> journal,
              const Address<JobEvent>& observer);

  void on(Open open);
  void on(Opened opened);
  void on(Close);
  void on(NetworkEvent event);
  void on(JobDriver::Stop stop);
  void on(JobDriver::Resize resize);

 private:
  Network& network_;
  Engine& engine_;
  std::shared_ptr<Journal> journal_;
  Address<JobEvent> observer_;
  std::shared_ptr<JobDriver> driver_;
  std::vector<NetworkEvent> before_opening_;
  std::optional<JobDriver::Resize> resize_;
  bool stopping_ = false;
  bool closed_ = false;
};

}  // namespace lockstep
