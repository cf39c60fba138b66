#pragma once

#include <memory>

#include "worker/trainer/checker.h"

namespace lockstep {

// The actor that lets a coordinator compute some lanes, as the third where a job has only two workers.
class Referee : public Actor<Referee> {
 public:
  // From its own offloaded work.
  struct Prepared {
    std::shared_ptr<const Workload> workload;
    message::Recompute request;
  };

  // `start` is that of any member.
  Referee(Runtime& runtime, const Address<Crashed>& supervisor, Engine& engine, message::Start start,
          Outbox outbox);

  void on(const message::Recompute& request);
  void on(Prepared prepared);
  void on(message::Pulled answer) const;

 private:
  Address<Crashed> supervisor_;
  Engine& engine_;
  message::Start start_;
  Outbox outbox_;
  std::shared_ptr<Checker> checker_;
};

}  // namespace lockstep
