#pragma once

#include "coordinator/queue/intake.h"
#include "coordinator/queue/worker_pool.h"

namespace lockstep::service {

// The actor of the coordinator's daemon. It keeps the queue, shares the workers between jobs, and answers
// commands.
class CoordinatorDaemon : public Actor<CoordinatorDaemon> {
 public:
  struct Settings {
    std::string state;
    std::vector<std::string> roots;
    Token token;
    bool trusted_network = false;
    std::string address;
    std::string outside_host;
    bool advertised = false;  // The operator named `outside_host`.
  };

  struct Open {};
  // Every running job saves a checkpoint, and then `on_closed` is called.
  struct Close {};
  struct Look {
    std::function<void(Json)> take;  // The overview that the status page shows.
  };
  // From its own timers and offloaded work.
  struct Tick {};
  struct Share {};

  // `network` already listens, and must deliver to this actor.
  CoordinatorDaemon(EventLoop& loop, Network& network, Settings settings, std::shared_ptr<QueueStore> store,
                    const Address<std::optional<Error>>& on_closed);

  void on(Open);
  void on(Close);
  void on(const Look& look);
  void on(Tick);
  void on(Share);
  void on(NetworkEvent event);
  void on(const Task& task) { task(); }
  // As NetworkOptions::forward. Call it on the actor's thread.
  bool forward(const std::string& key_name, Call& call);

 private:
  // In head.cc.
  void add(StoredJob job);
  void admit(const StoredJob& job) const;
  void share_soon();
  std::vector<ActiveJob*> in_order() const;

  // In head_requests.cc.
  void serve(PeerId peer, const message::Request& request);
  void obey(const std::string& verb, const Json& arguments, const Answer& answer);
  void obey_ended(const std::string& verb, std::uint64_t number, const StoredJob& job, const Answer& answer);
  void resume(StoredJob job, const Answer& answer);
  void send_log(const JobEntry& entry, std::uint64_t offset, const Answer& answer);
  // Of one job, or with 0 of all that have not ended.
  Json active_listing(std::uint64_t only) const;

  Network& network_;
  Settings settings_;
  Address<std::optional<Error>> on_closed_;
  std::vector<StoredJob> unfinished_;  // Until it opens.
  StateCounts ended_counts_;
  double started_ = unix_time();

  Ledger ledger_;
  JobSetting job_setting_;
  ActiveJobs jobs_;
  WorkerPool fleet_;
  Intake intake_;
  std::map<std::uint64_t, std::string>
      resuming_;                        // Jobs whose return to the queue is being stored, and their folders.
  std::map<PeerId, unsigned> clients_;  // With the seconds since each last asked.
  unsigned seconds_to_gather_ = 0;
  bool sharing_ = false;
  bool closing_ = false;
};

}  // namespace lockstep::service
