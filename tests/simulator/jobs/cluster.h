#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "coordinator/job/job_order.h"
#include "tests/ops/kernels/faulty_kernels.h"
#include "tests/simulator/nemesis.h"

namespace lockstep {
class Coordinator;
class Engine;
class Journal;
class Worker;
}  // namespace lockstep

namespace lockstep::sim::jobs {

// The real coordinator and workers of one job in a simulated world, and the supervisor that starts them
// again.
class Cluster final : public Target {
 public:
  struct Settings {
    std::size_t hosts = 1;  // The coordinator is on the first, and workers are on any.
    bool kills_dropped_workers = true;
    Duration longest_restart = std::chrono::milliseconds(100);
  };

  struct Observer {
    std::function<void(const JobEvent&)> on_event;
    std::function<void(Process&)> on_start;
    // A run goes on from this checkpoint, having passed over the damaged ones that it names.
    std::function<void(const std::optional<checkpoint::Checkpoint>&, const std::vector<std::string>& damage)>
        on_resume;
    std::function<void(const Process&, const Error&)> on_error_exit;
  };

  Cluster(World& world, JobOrder order, Settings settings, Observer observer);
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  ~Cluster() override;

  // As `lockstep run --resume`, after the end of all that runs now.
  void resume(Duration pause = {});

  Process* coordinator() const override;
  std::vector<Process*> members() const override;
  std::vector<Process*> processes() const override;
  // A coordinator is started again from the journal.
  void kill(Process& process, Duration notice) override;
  void drain(Process& worker) override;
  void add_members(std::ptrdiff_t count) override;
  void suffer(Fault own, Nemesis& nemesis) override;

 private:
  struct Node {
    std::unique_ptr<Process> process;
    Network* network = nullptr;
    std::shared_ptr<testing::FaultyKernels> kernels = std::make_shared<testing::FaultyKernels>();
    std::unique_ptr<Engine> engine;
    std::shared_ptr<Coordinator> coordinator;
    std::shared_ptr<Worker> worker;
    bool counted = false;  // Among the workers that the supervisor keeps running.
    bool joined = false;
  };

  Node& start(const std::string& role, std::size_t host);
  Node& node_of(const std::string& name);
  void start_coordinator(Duration pause = {});
  void find_checkpoint(storage::Files& files);
  void open_job(Node& node);
  void expect_to_join(Node& worker);
  void start_worker();
  void restaff();
  void hear(const JobEvent& event);
  void halt(Node& node, Duration notice);
  void resize_job(std::uint64_t workers);
  void stop_job();
  void corrupt_a_checkpoint(Nemesis& nemesis);
  void flip_a_bit(Nemesis& nemesis);
  Duration restart_time() const;
  std::string address() const { return "coordinator:" + std::to_string(runs_); }

  World& world_;
  JobOrder order_;
  Settings settings_;
  Observer observer_;
  std::shared_ptr<Journal> journal_;  // Null until a run has found its checkpoint.
  std::deque<Node> nodes_;
  Node* coordinator_ = nullptr;
  std::size_t runs_ = 0;
  std::size_t workers_started_ = 0;
  std::ptrdiff_t workers_wanted_;
  bool running_ = false;
  bool has_flipped_ = false;
  bool crash_looping_ = false;  // Until the job ends, all workers die whenever training begins.
};

}  // namespace lockstep::sim::jobs
