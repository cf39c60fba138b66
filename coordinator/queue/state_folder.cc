#include "coordinator/queue/state_folder.h"

#include <fmt/format.h>

namespace lockstep::queue {

StateFolder::StateFolder(DaemonHost& host, std::string folder, std::shared_ptr<QueueStore> store,
                         Address<Task> later)
    : host_(host),
      folder_(std::move(folder)),
      store_(std::move(store)),
      later_(std::move(later)),
      disk_(host.runtime().make_queue("queue")),
      logs_(host.runtime().make_queue("logs")) {
  for (const char* inner : {"/logs", "/journals"}) host.runtime().files().make_folders(folder_ + inner);
}

void StateFolder::with_store(std::function<Task(QueueStore&)> work, OnError on_error) {
  disk_->push([this, work = std::move(work), on_error = std::move(on_error)] {
    try {
      later_(work(*store_));
    } catch (...) {
      later_([on_error, error = current_error()] { on_error(error); });
    }
  });
}

// A line that a full disk refuses is still in the daemon's log.
void StateFolder::log(const LogRecord& record) {
  host_.log(record);
  if (record.job != 0)
    logs_->push(
        [this, path = log_of(record.job), text = record.as_text()] { host_.append_to_log(path, text); });
}

void StateFolder::read_log(std::uint64_t job, std::uint64_t offset, std::function<void(std::string)> take) {
  logs_->push([this, path = log_of(job), offset, take = std::move(take)] {
    std::string text = host_.read_log(path, offset, std::size_t{256} << 10);
    if (const std::size_t end = text.rfind('\n'); end != std::string::npos) text.resize(end + 1);
    later_([take, text = std::move(text)] { take(text); });
  });
}

std::string StateFolder::log_of(std::uint64_t job) const {
  return fmt::format("{}/logs/{}.log", folder_, job);
}

std::string StateFolder::journal_of(std::uint64_t job) const {
  return fmt::format("{}/journals/{}.sqlite", folder_, job);
}

void StateFolder::remove_journal(std::uint64_t job) {
  disk_->push([this, path = journal_of(job)] {
    try {
      for (const char* suffix : {"-journal", ""}) host_.runtime().files().remove(path + suffix);
    } catch (const Error& error) {
      host_.log({"warning: cannot remove " + path + ": " + error.cause()});
    }
  });
}

}  // namespace lockstep::queue
