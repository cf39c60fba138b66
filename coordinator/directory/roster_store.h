#pragma once

#include <functional>
#include <memory>
#include <string>

#include "worker/shard_server/requests.h"
#include "worker/shard_server/stored_files.h"

namespace lockstep::servers {

// The actor that keeps a directory's roster on the disk, and does its other disk work. It has one piece of
// work at a time, and the directory begins nothing new while it is busy.
class RosterStore : public Actor<RosterStore> {
 public:
  // It is told of the error, if the work threw one.
  using Then = std::function<void(const Status&)>;

  // From its own offloaded work.
  struct Done {
    Status status;
    Then then;
  };

  // It reads the roster at `path`. With no path, nothing outlasts the process. `on_idle` follows each `Then`.
  RosterStore(Runtime& runtime, Address<Crashed> supervisor, std::string path, Task on_idle);

  // As the disk has it.
  const Roster& roster() const { return roster_; }
  bool is_busy() const { return is_busy_; }

  void write(Roster roster, Then then);
  void run(std::function<void(storage::Files&)> work, Then then);

  void on(const Done& done);

 private:
  std::string path_;
  Task on_idle_;
  Roster roster_;
  bool is_busy_ = false;
  std::unique_ptr<WorkQueue> queue_;
};

}  // namespace lockstep::servers
