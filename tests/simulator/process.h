#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "tests/simulator/disk.h"

namespace lockstep::sim {

// A simulated process: the Runtime of its actors. Its threads are the scheduler's events. A task of a work
// queue runs whole, at the end of the time that it is taken to need.
class Process final : public Runtime {
 public:
  Process(Scheduler& scheduler, Disk& disk, std::string name, std::size_t host);
  ~Process() override;

  Moment now() const override { return scheduler_.now(); }
  void post(Task task) override;
  void after(Duration delay, Task task) override;
  std::unique_ptr<WorkQueue> make_queue(const std::string& name) override;
  storage::Files& files() override { return *files_; }
  std::uint64_t random() override { return scheduler_.dice().next(); }

  const std::string& name() const { return name_; }
  std::size_t host() const { return host_; }
  bool is_alive() const { return alive_; }
  bool is_running() const { return alive_ && !frozen_; }

  // Nothing more of it runs, and a task that is running can no longer change the disk.
  void kill();
  // As SIGSTOP and SIGCONT.
  void set_frozen(bool frozen);
  // Its actors go on, and one of its work queues, chosen by `which`, does not.
  void hang(std::size_t which);
  void unhang();
  bool is_hung() const;

  // How long its next task takes.
  std::function<Duration()> task_time;
  // Called now and then during a long task, as real work shows that it is getting on.
  Task on_progress;
  // Called before each change to the disk. It may kill the process.
  Disk::Guard on_disk_change;

 private:
  struct Thread;
  class Queue;

  void wake_actors();
  void wake(const std::shared_ptr<Thread>& thread);
  void work(const std::shared_ptr<Thread>& thread, Duration left);

  Scheduler& scheduler_;
  std::string name_;
  std::size_t host_;
  std::unique_ptr<storage::Files> files_;
  std::deque<Task> mailbox_;
  std::vector<std::shared_ptr<Thread>> threads_;
  bool actors_awake_ = false;
  bool alive_ = true;
  bool frozen_ = false;
};

}  // namespace lockstep::sim
