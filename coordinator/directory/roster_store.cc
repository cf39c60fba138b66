#include "coordinator/directory/roster_store.h"

namespace lockstep::servers {

RosterStore::RosterStore(Runtime& runtime, Address<Crashed> supervisor, std::string path, Task on_idle)
    : Actor(runtime, std::move(supervisor)),
      path_(std::move(path)),
      on_idle_(std::move(on_idle)),
      queue_(runtime.make_queue("directory")) {
  if (!path_.empty() && runtime.files().exists(path_)) roster_ = read_roster(runtime.files(), path_);
}

void RosterStore::write(Roster roster, Then then) {
  const auto next = std::make_shared<Roster>(std::move(roster));
  run(
      [next, path = path_](storage::Files& files) {
        if (!path.empty()) files.replace(path, roster_text(*next));
      },
      [this, next, then = std::move(then)](const Status& status) {
        if (!is_error(status)) roster_ = std::move(*next);
        then(status);
      });
}

void RosterStore::run(std::function<void(storage::Files&)> work, Then then) {
  require(!std::exchange(is_busy_, true), "the directory does one thing on the disk at a time");
  offload(*queue_, [work = std::move(work), then = std::move(then), &files = runtime().files()] {
    try {
      work(files);
      return Done{{}, then};
    } catch (...) {
      return Done{current_status(), then};
    }
  });
}

void RosterStore::on(const Done& done) {
  is_busy_ = false;
  done.then(done.status);
  on_idle_();
}

}  // namespace lockstep::servers
