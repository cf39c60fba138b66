#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "actors/actor.h"
#include "coordinator/queue/daemon_log.h"
#include "coordinator/queue/queue_store.h"

namespace lockstep::service {

// The coordinator's state folder, reached without blocking. Work on the queue is done in the order asked, and
// what follows from it comes back as a task.
class Ledger {
 public:
  using OnError = std::function<void(const Error&)>;

  Ledger(Runtime& runtime, std::string folder, std::shared_ptr<QueueStore> store, Address<Task> later);

  // `work` runs on the disk's thread, and returns what to do next on the actor's.
  void with_store(std::function<Task(QueueStore&)> work, OnError on_error);

  // To the daemon's log and, if it is of a job, to that job's.
  void note(const Note& note);
  // Some of a job's log from `offset` on, in whole lines.
  void read_log(std::uint64_t job, std::uint64_t offset, std::function<void(std::string)> take);

  // Why the state folder's disk cannot take a little more, if it cannot. Call it in with_store()'s work.
  std::optional<Error> disk_fault() const;

  // Where a running job's generations are recorded.
  std::string journal_of(std::uint64_t job) const;
  void remove_journal(std::uint64_t job);

 private:
  std::string log_of(std::uint64_t job) const;

  std::string folder_;
  std::shared_ptr<QueueStore> store_;
  Address<Task> later_;
  std::unique_ptr<WorkQueue> disk_;
  std::unique_ptr<WorkQueue> logs_;
};

}  // namespace lockstep::service
