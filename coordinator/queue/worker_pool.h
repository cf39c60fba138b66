#pragma once

#include <map>

#include "coordinator/queue/active_job.h"
#include "coordinator/queue/scheduler.h"
#include "transport/messages/network.h"

namespace lockstep::service {

using ActiveJobs = std::map<std::uint64_t, std::shared_ptr<ActiveJob>>;

// The workers' daemons, as the coordinator knows them. Each side tells the other all that it wants or does,
// every second and on any change, so a lost connection or a restart leaves nothing to reconcile.
class WorkerPool {
 public:
  // `outside_host` is this machine as others reach it; empty on loopback. Unless it is `fixed`, a worker that
  // calls from elsewhere knows better.
  WorkerPool(Network& network, Ledger& ledger, ActiveJobs& jobs, std::string outside_host, bool fixed);

  bool has(PeerId peer) const { return nodes_.contains(peer); }
  void enlist(PeerId peer, message::Enlist enlist);
  // Returns whether anything changed.
  bool hear(PeerId peer, const message::Standing& standing);
  void lose(PeerId peer, const std::string& cause);
  // Once a second. Returns whether it lost a worker.
  bool tick();

  void drain(const std::string& name);
  // The job has dropped this process, which may be frozen.
  void replace(std::uint64_t job, const std::string& member);

  // Ends the stints of jobs that no longer train.
  void tidy();
  std::vector<Offer> offers() const;
  void carry_out(const Decisions& decisions);
  // Sends each worker its duty, if that has changed. Once the fleet is `settled`, jobs hear how many they
  // have.
  void dispatch(bool settled);

  std::vector<std::string> serving(std::uint64_t job) const;
  Json listing() const;
  // The sizes of memory that its workers have, as refuse_too_large_for() takes them.
  Json rooms() const;

 private:
  struct Node {
    message::Enlist self;
    message::Duty duty;  // Its key is empty until the job is ready for workers.
    message::Duty sent;
    unsigned silent_seconds = 0;
  };

  using Nodes = std::map<PeerId, Node>;

  Nodes::iterator named(const std::string& name);
  ActiveJob* job_of(const Node& node) const;
  void assign(Node& node, std::uint64_t job);
  static void free(Node& node);

  Network& network_;
  Ledger& ledger_;
  ActiveJobs& jobs_;
  std::string outside_host_;
  bool host_is_fixed_;
  Nodes nodes_;
  std::uint64_t last_stint_;
};

}  // namespace lockstep::service
