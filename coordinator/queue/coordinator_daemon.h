#pragma once

#include "coordinator/queue/admission.h"
#include "coordinator/queue/worker_pool.h"

namespace lockstep::queue {

// The actor of the coordinator's daemon. It keeps the queue, shares the workers between jobs, and answers
// commands.
class CoordinatorDaemon : public Actor<CoordinatorDaemon> {
 public:
  struct Settings {
    std::string state;
    std::vector<std::string> roots;
    tls::Token token;
    bool trusted_network = false;
    std::string address;
    std::string outside_host;
    bool advertised = false;  // The operator named `outside_host`.
  };

  struct Open {};
  // Every running job saves a checkpoint, and then `on_closed` is called.
  struct Close {};
  struct GetOverview {
    std::function<void(Json)> take;  // What the status page shows.
  };
  // From its own timers and offloaded work.
  struct Tick {};
  struct Schedule {};

  // `network` already listens, and must deliver to this actor.
  CoordinatorDaemon(DaemonHost& host, Network& network, Settings settings, std::shared_ptr<QueueStore> store,
                    const Address<std::optional<Error>>& on_closed);

  void on(Open);
  void on(Close);
  void on(const GetOverview& request);
  void on(Tick);
  void on(Schedule);
  void on(NetworkEvent event);
  void on(const Task& task) { task(); }
  // As NetworkOptions::forward. Call it on the actor's thread.
  bool forward(const std::string& key_name, sockets::Call& call);

 private:
  void add(StoredJob job);
  void admit(const StoredJob& job) const;
  void schedule_soon();
  std::vector<ActiveJob*> in_order() const;

  // In commands.cc.
  void serve(PeerId peer, const CommandRequest& request);
  void obey(const Submit& submit, const Responder& respond) { admission_.submit(submit, respond); }
  void obey(ListJobs, const Responder& respond);
  void obey(ListWorkers /*all*/, const Responder& respond) { respond(pool_.listing()); }
  void obey(const DrainWorker& drain, const Responder& respond);
  void obey(const ReadLog& read, const Responder& respond);
  void obey(GetJob get, const Responder& respond);
  void obey(CancelJob cancel, const Responder& respond);
  void obey(ResumeJob resume, const Responder& respond);
  void obey(ScaleJob scale, const Responder& respond);
  // Calls one of the two, at once or after a look at the disk. If that throws, the command is refused.
  void with_job(std::uint64_t id, const Responder& respond, const std::function<void(ActiveJob&)>& if_active,
                const std::function<void(const StoredJob&)>& if_ended);
  void put_back(StoredJob job, const Responder& respond);
  // Of one job, or with 0 of all that have not ended.
  std::vector<JobListing> active_listings(std::uint64_t only) const;

  DaemonHost& host_;
  Network& network_;
  Settings settings_;
  Address<std::optional<Error>> on_closed_;
  std::vector<StoredJob> unfinished_;  // Until it opens.
  StateCounts ended_counts_;
  double started_ = host_.unix_time();

  StateFolder state_;
  JobContext context_;
  ActiveJobs jobs_;
  WorkerPool pool_;
  Admission admission_;
  // Jobs whose return to the queue is being stored, and their folders.
  std::map<std::uint64_t, std::string> resuming_;
  std::set<PeerId> clients_;
  replication::FailureDetector idle_clients_;
  unsigned seconds_to_gather_ = 0;
  bool schedule_is_due_ = false;
  bool closing_ = false;
};

}  // namespace lockstep::queue
