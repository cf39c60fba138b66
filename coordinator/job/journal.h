#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/job/job_order.h"

namespace lockstep {

inline constexpr int kJournalVersion = 1;

struct GenerationRecord {
  std::uint32_t number = 0;  // 0 before the first.
  std::string processor;
  std::vector<std::string> members;  // Their addresses.
};

struct JobRecord {
  JobOrder order;  // The journal keeps no checkpoint: the job's folder has them.
  GenerationRecord generation;
  std::optional<event::Ended> ended;
};

// What a coordinator must know after its own death. Steps are not in it, since the workers know them.
// Each call is on the disk when it returns, or throws and changes nothing. One thread uses it at a time.
class Journal {
 public:
  virtual ~Journal() = default;

  // In the order in which they were first added.
  virtual std::vector<JobRecord> jobs() = 0;
  // A job that is there already gets this order and is no longer ended, but keeps its generation.
  virtual void add(const JobOrder& order) = 0;
  virtual void record(std::uint64_t job, const GenerationRecord& generation) = 0;
  virtual void finish(std::uint64_t job, const event::Ended& ended) = 0;
};

// A SQLite file, or ":memory:". It is locked while it is open, so two coordinators cannot share it.
// `vfs` names a SQLite file system other than the default.
std::shared_ptr<Journal> open_journal(const std::string& path, const std::string& vfs = {});

}  // namespace lockstep
