#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/database.h"
#include "coordinator/queue/records.h"

namespace lockstep::queue {

inline constexpr unsigned kQueueVersion = 1;

struct StoredJob {
  JobEntry entry;
  Submission submission;
};

using StateCounts = std::array<std::uint64_t, std::size(kStateNames)>;

// Every job that was ever submitted. A change is on the disk when its call returns.
class QueueStore {
 public:
  explicit QueueStore(const std::string& path);
  virtual ~QueueStore() = default;

  // Returns its id, which no other job has had.
  virtual std::uint64_t add(const StoredJob& job);
  virtual void update(const JobEntry& entry);

  std::optional<StoredJob> find(std::uint64_t id);
  std::optional<StoredJob> find(const std::string& key);
  std::vector<StoredJob> unfinished();
  // The latest to end come first.
  void each_ended(std::size_t most, const std::function<void(const JobEntry&)>& take);
  StateCounts counts();

 private:
  std::vector<StoredJob> select(const char* sql, const std::vector<Database::Value>& values);
  JobEntry entry_in(Database::Row row) const;
  Submission submission_in(Database::Row row) const;
  Error damaged(Database::Row row, const char* how) const;

  std::string path_;
  Database database_;
};

}  // namespace lockstep::queue
