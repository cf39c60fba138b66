#include "api/server/live_model.h"

#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "base/clock.h"
#include "base/log.h"
#include "base/printable.h"
#include "base/storage/paths.h"
#include "base/text.h"

namespace lockstep::server {
namespace {

constexpr std::size_t kVersionsKept = 4;

exports::Version first_version(const std::string& path, const exports::ExportWatch::Refuse& refuse) {
  storage::Files& files = storage::real_files();
  if (files.is_folder(path) && !model_file::find_model(files, path) && !exports::link_in(path)) {
    exports::ExportWatch folder(path, std::nullopt, refuse);
    folder.look();
    if (const std::optional<exports::Version>& latest = folder.latest()) return *latest;
  }
  return exports::open_version(path);
}

}  // namespace

LiveModel::LiveModel(const std::string& path, const std::optional<std::string>& watched)
    : source_{watched.value_or(path)} {
  const exports::ExportWatch::Refuse on_refusal = std::bind_front(&LiveModel::refuse, this);
  if (watched && storage::real_files().exists(*watched) && !storage::real_files().is_folder(*watched))
    throw bad_input({*watched}, "this is a file, and --watch takes a folder");
  exports::Version first = first_version(path, on_refusal);
  if (watched) watch_.emplace(*watched, first, on_refusal);
  serve(latest_ = std::make_shared<const ServedModel>(std::move(first), Origin{path}));
  if (!watched) return;
  if (!storage::real_files().exists(*watched))
    log_line(printable(fmt::format("warning: {} does not exist yet", *watched)));
  look();
  const auto rest = std::chrono::milliseconds(storage::is_in_bucket(*watched) ? 500 : 100);
  watcher_.emplace([this, rest] {
    // Requests come first. Linux keeps a priority for each thread.
    ::setpriority(PRIO_PROCESS, static_cast<id_t>(::gettid()), 10);
    ThreadPool(1).run([&] { look(); });
    return rest;
  });
}

LiveModel::Served LiveModel::find(std::string_view version) const {
  const std::scoped_lock lock(mutex_);
  if (version.empty()) return kept_.back();
  const auto found = std::ranges::find(kept_, version, &ServedModel::version);
  return found == kept_.end() ? nullptr : *found;
}

LiveModel::Status LiveModel::status() const {
  const std::scoped_lock lock(mutex_);
  Status status = status_;
  std::ranges::transform(kept_, std::back_inserter(status.versions), &ServedModel::version);
  return status;
}

void LiveModel::look() {
  const std::scoped_lock change(change_mutex_);
  try {
    if (watch_ && watch_->look() && !status().is_held) serve_latest();
    last_fault_.clear();
  } catch (...) {
    const Error error = current_error();
    if (std::exchange(last_fault_, error.what()) != error.what()) refuse(error);
  }
}

void LiveModel::refuse(const Error& error) {
  log_line(printable(fmt::format("warning: {}; it is not served", in_words(error))));
  const std::scoped_lock lock(mutex_);
  ++status_.refusals;
}

void LiveModel::serve_latest() {
  const std::optional<exports::Version> latest = watch_ ? watch_->latest() : std::nullopt;
  if (latest && latest->checksum != latest_->version())
    latest_ = std::make_shared<const ServedModel>(*latest, source_);
  serve(latest_);
}

void LiveModel::serve(const Served& served) {
  std::deque<Served> before;  // It is freed once requests no longer wait.
  {
    const std::scoped_lock lock(mutex_);
    if (!kept_.empty() && kept_.back() == served) return;
    before = kept_;
    std::erase_if(kept_, [&](const Served& each) { return each->version() == served->version(); });
    kept_.push_back(served);
    if (kept_.size() > kVersionsKept) kept_.pop_front();
    status_.changed_at = unix_time();
    status_.changes += before.empty() ? 0 : 1;
  }
  log_line("serving version " + served->version());
}

void LiveModel::roll_back(const std::string& version) {
  const std::scoped_lock change(change_mutex_);
  const std::vector<std::string> versions = status().versions;
  if (version.empty() && versions.size() < 2)
    throw bad_input({}, "there is no earlier version in memory", "name one");
  Served wanted = find(version.empty() ? versions[versions.size() - 2] : version);
  if (!wanted && !watch_) throw bad_input({}, "there is no version " + quoted_text(version));
  if (!wanted) wanted = std::make_shared<const ServedModel>(watch_->find(version), source_);
  const Served left = find();
  serve(wanted);
  const std::scoped_lock lock(mutex_);
  if (left != wanted) std::erase(kept_, left);  // So that the next rollback goes further back.
  status_.is_held = true;
}

void LiveModel::resume() {
  const std::scoped_lock change(change_mutex_);
  serve_latest();
  const std::scoped_lock lock(mutex_);
  status_.is_held = false;
}

}  // namespace lockstep::server
