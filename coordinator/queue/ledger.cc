#include "coordinator/queue/ledger.h"

#include <fmt/format.h>

#include <cerrno>
#include <filesystem>
#include <fstream>

namespace lockstep::service {

Ledger::Ledger(Runtime& runtime, std::string folder, std::shared_ptr<QueueStore> store, Address<Task> later)
    : folder_(std::move(folder)),
      store_(std::move(store)),
      later_(std::move(later)),
      disk_(runtime.make_queue("queue")),
      logs_(runtime.make_queue("logs")) {
  for (const char* inner : {"/logs", "/journals"}) runtime.files().make_folders(folder_ + inner);
}

void Ledger::with_store(std::function<Task(QueueStore&)> work, OnError on_error) {
  disk_->push([this, work = std::move(work), on_error = std::move(on_error)] {
    try {
      later_(work(*store_));
    } catch (...) {
      later_([on_error, error = current_error()] { on_error(error); });
    }
  });
}

// A line that a full disk refuses is still in the daemon's log.
void Ledger::note(const Note& note) {
  write_log(note);
  if (note.job != 0)
    logs_->push(
        [path = log_of(note.job), text = note.as_text()] { std::ofstream(path, std::ios::app) << text; });
}

void Ledger::read_log(std::uint64_t job, std::uint64_t offset, std::function<void(std::string)> take) {
  logs_->push([this, path = log_of(job), offset, take = std::move(take)] {
    std::string text(std::size_t{256} << 10, '\0');
    std::ifstream file(path, std::ios::binary);
    file.seekg(static_cast<std::streamoff>(offset))
        .read(text.data(), static_cast<std::streamsize>(text.size()));
    text.resize(static_cast<std::size_t>(file.gcount()));
    if (const std::size_t end = text.rfind('\n'); end != std::string::npos) text.resize(end + 1);
    later_([take, text = std::move(text)] { take(text); });
  });
}

// Only a write shows a quota. NFS accepts a write that it will refuse later, so the free space counts too.
std::optional<Error> Ledger::disk_fault() const {
  static const std::string kFewPages(std::size_t{32} << 10, '\0');
  try {
    Replacement(real_files(), folder_ + "/probe").create()->append(kFewPages.data(), kFewPages.size());
  } catch (const Error& error) {
    return error;
  }
  std::error_code unknown;
  const std::filesystem::space_info space = std::filesystem::space(folder_, unknown);
  if (unknown || space.capacity == 0 || space.free > 0) return std::nullopt;
  errno = ENOSPC;
  return os_failure("write", folder_);
}

std::string Ledger::log_of(std::uint64_t job) const { return fmt::format("{}/logs/{}.log", folder_, job); }
std::string Ledger::journal_of(std::uint64_t job) const {
  return fmt::format("{}/journals/{}.sqlite", folder_, job);
}

void Ledger::remove_journal(std::uint64_t job) {
  disk_->push([path = journal_of(job)] {
    std::error_code ignored;
    for (const char* suffix : {"-journal", ""}) std::filesystem::remove(path + suffix, ignored);
  });
}

}  // namespace lockstep::service
