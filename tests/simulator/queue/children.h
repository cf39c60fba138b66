#pragma once

#include <list>

#include "actors/supervisor.h"
#include "tests/simulator/queue/audit.h"

namespace lockstep::sim::queue {

// The daemons' children. Each is a process that speaks children.capnp, and only pretends to train: real
// training is for tests/simulator/jobs.
//
// A job's file is "KIND STEPS WORKERS MIN_WORKERS", and its output goes to the submission's folder. The kinds
// are sound, malformed, slow (to check), diverging, and unservable (by any worker).
class Children {
 public:
  // `on_step` is called whenever a job takes one.
  Children(World& world, Audit& audit, Task on_step);
  Children(const Children&) = delete;
  Children& operator=(const Children&) = delete;
  ~Children();

  std::unique_ptr<Child> start(Process& parent, const ChildCommand& command, Supervisor::Handlers handlers);
  // Its children die with it.
  void on_death(const Process& parent);
  bool any_alive() const;

  // Each strikes one of those that are alive, if any is.
  void kill_one(Nemesis& nemesis);
  void freeze_one(Nemesis& nemesis);

 private:
  class Model;
  class Checker;
  class Driver;
  class Member;
  class Handle;

  Model* pick();

  World& world_;
  Audit& audit_;
  Task on_step_;
  std::list<std::unique_ptr<Model>> all_;
  std::vector<Member*> members_;                       // That are alive.
  std::map<std::uint64_t, std::uint64_t> steps_done_;  // By job.
};

}  // namespace lockstep::sim::queue
