#pragma once

#include <deque>
#include <map>
#include <set>

#include "actors/child_link.h"
#include "coordinator/queue/ledger.h"

namespace lockstep::service {

// Where a request's result or error goes.
struct Answer {
  std::function<void(const Json&)> give;
  Ledger::OnError refuse;
};

// Takes a submission from its arrival until it is on the disk. Requests with one key share one outcome.
class Intake {
 public:
  struct Hooks {
    std::function<void(const StoredJob&)> admit;  // Throws if the queue cannot take it now.
    std::function<void(StoredJob)> add;
    std::function<Json()> rooms;
  };

  Intake(EventLoop& loop, Ledger& ledger, std::vector<std::string> roots, Hooks hooks)
      : loop_(loop), ledger_(ledger), roots_(std::move(roots)), hooks_(std::move(hooks)) {}

  void submit(const Json& request, Answer answer);
  // Once a second.
  void tick();
  // Whether a job that is being stored has this output folder.
  bool has_promised(const std::string& out) const { return promised_.contains(out); }

 private:
  struct Pending {
    std::vector<Answer> answers;
    Submission submission;
    JobEntry entry;
    Json warnings = Json::array();
    std::unique_ptr<ChildLink> checker;
    bool parsed = false;
    unsigned seconds = 0;
  };

  void start_checks();
  void hear(const std::string& key, const Json& event);
  void end_check(Pending& pending);
  void store(const std::string& key);
  void accept(const std::string& key, const JobEntry& entry, bool repeated);
  void refuse(const std::string& key, const Error& error);

  EventLoop& loop_;
  Ledger& ledger_;
  std::vector<std::string> roots_;
  Hooks hooks_;
  std::map<std::string, Pending> pending_;
  std::deque<std::string> unchecked_;
  std::size_t checking_ = 0;
  std::set<std::string> promised_;
};

}  // namespace lockstep::service
