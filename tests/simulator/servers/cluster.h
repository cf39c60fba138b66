#pragma once

#include <deque>
#include <memory>

#include "coordinator/directory/directory.h"
#include "tests/simulator/servers/operator.h"
#include "tests/simulator/servers/trainer.h"
#include "worker/shard_server/server.h"

namespace lockstep::sim::servers {

using lockstep::servers::Directory;
using lockstep::servers::Server;

// The real directory, servers and clients in a simulated world, and the supervisor that starts them again.
class Cluster final : public Target, private Operator::Crew {
 public:
  Cluster(World& world, const Scenario& scenario, Audit& audit);
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  ~Cluster() override;

  // Returns when the operator is done or a promise is broken. `nemesis` may be null.
  void run(Nemesis* nemesis);
  // Looks into every server, since no client reads a second copy while its owner lives.
  void check_copies();

  Process* coordinator() const override;
  std::vector<Process*> members() const override;
  std::vector<Process*> processes() const override;
  void kill(Process& process, Duration notice) override;
  void drain(Process& server) override;
  void add_members(std::ptrdiff_t count) override;
  void suffer(Fault own, Nemesis& nemesis) override;

 private:
  // A process has one of the three.
  struct Node {
    std::unique_ptr<Process> process;
    std::shared_ptr<Directory> directory;
    std::unique_ptr<Engine> engine;
    std::shared_ptr<Server> server;
    std::unique_ptr<Trainer> trainer;
    std::uint32_t lane = 0;
    bool counted = false;  // Among the servers that the supervisor keeps running.
    bool failed_a_probe = false;
  };

  void start_trainers() override;
  void stop_trainers() override;
  bool trainers_have_finished() const override { return lanes_finished_ == scenario_.lanes; }
  std::uint64_t trainers_started() const override { return trainers_started_; }

  Node& start(const std::string& role, std::size_t host);
  void start_directory();
  void start_server();
  void start_trainer(std::uint32_t lane, bool is_successor);
  void restaff();
  void probe_servers();
  void halt(Node& node, Duration notice);
  void after_a_restart_time(Task task);
  Node& node_of(const std::string& name);
  template <class Has>
  std::vector<Process*> alive(const Has& has) const;
  // Null unless the server has done all its work on the tensor in the operator's view.
  const Shard* settled_shard(std::size_t rank, const TensorSpec& spec);

  World& world_;
  const Scenario& scenario_;
  Audit& audit_;
  Nemesis* nemesis_ = nullptr;
  std::deque<Node> nodes_;
  Node* directory_ = nullptr;
  Process operator_process_;
  Operator operator_;

  std::ptrdiff_t servers_wanted_;
  std::size_t servers_started_ = 0;
  std::uint64_t trainers_started_ = 0;
  std::uint64_t times_stopped_ = 0;
  std::uint32_t lanes_finished_ = 0;
};

}  // namespace lockstep::sim::servers
