#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "api/export/export_watch.h"
#include "api/server/served_model.h"
#include "base/repeater.h"

namespace lockstep::server {

// The versions that a server answers from. A new one is made ready on another thread, and then takes the old
// one's place in one step. Safe from any thread.
class LiveModel {
 public:
  using Served = std::shared_ptr<const ServedModel>;

  struct Status {
    std::vector<std::string> versions;  // Those in memory, the oldest first. The last one answers.
    bool is_held = false;               // By a rollback.
    double changed_at = 0;              // In Unix time.
    std::uint64_t changes = 0;
    std::uint64_t refusals = 0;
  };

  LiveModel(const std::string& path, const std::optional<std::string>& watched);

  // The one that answers if `version` is empty. Null if it is not in memory.
  Served find(std::string_view version = {}) const;
  Status status() const;

  // These two may read files. A rollback goes to the version before, unless it names one, and takes up no
  // newer one until resume().
  void roll_back(const std::string& version);
  void resume();

 private:
  void look();
  void refuse(const Error& error);
  void serve_latest();
  void serve(const Served& served);

  std::mutex change_mutex_;  // Held for the whole of a change.
  std::optional<exports::ExportWatch> watch_;
  Served latest_;
  std::string last_fault_;
  Origin source_;

  mutable std::mutex mutex_;
  std::deque<Served> kept_;
  Status status_;

  std::optional<Repeater> watcher_;
};

}  // namespace lockstep::server
