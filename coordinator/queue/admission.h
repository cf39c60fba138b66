#pragma once

#include <deque>
#include <map>
#include <set>

#include "coordinator/queue/state_folder.h"
#include "transport/messages/child_messages.h"

namespace lockstep::queue {

// Where a command's outcome goes.
using Responder = std::function<void(Outcome)>;

// Takes a submission from its arrival until it is on the disk. Those with one key share one outcome.
class Admission {
 public:
  struct Hooks {
    std::function<void(const StoredJob&)> admit;  // Throws if the queue cannot take it now.
    std::function<void(StoredJob)> add;
    std::function<std::vector<WorkerMemory>()> memories;
  };

  Admission(DaemonHost& host, StateFolder& state, std::vector<std::string> roots, Hooks hooks)
      : host_(host), state_(state), roots_(std::move(roots)), hooks_(std::move(hooks)) {}

  // Throws if it is refused at once.
  void submit(const Submit& submit, const Responder& respond);
  // Once a second.
  void tick();
  // Whether a job that is being stored has this output folder.
  bool has_promised(const std::string& out) const { return promised_.contains(out); }

 private:
  struct Pending {
    std::vector<Responder> responders;
    StoredJob job;
    std::vector<std::string> warnings;
    std::unique_ptr<Child> checker;
    bool parsed = false;
    unsigned seconds = 0;
  };

  void start_checks();
  void hear(const std::string& key, const child::Report& report);
  void end_check(Pending& pending);
  void store(const std::string& key);
  void accept(const std::string& key, const JobEntry& entry, bool repeated);
  void refuse(const std::string& key, const Error& error);

  DaemonHost& host_;
  StateFolder& state_;
  std::vector<std::string> roots_;
  Hooks hooks_;
  std::map<std::string, Pending> pending_;
  std::deque<std::string> unchecked_;
  std::size_t checking_ = 0;
  std::set<std::string> promised_;
};

}  // namespace lockstep::queue
