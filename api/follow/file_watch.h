#pragma once

#include <chrono>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "api/follow/arrivals.h"
#include "job/job.h"

namespace lockstep::follow {

// Whether the job follows its data, and there is none yet.
bool awaits_first_file(const Job& job);
// Throws if so, for a command that must not wait.
void expect_a_file(const Job& job);

// Finds the files of a job that are new, and that nobody is still writing.
class FileWatch {
 public:
  // The job must outlive it.
  explicit FileWatch(const Job& job) : job_(job) {}

  // In the order of their paths. Each comes again until note() has been told of it.
  std::vector<PartFile> look();
  // A file that was learnt from never comes again, even under a new name. One that was set aside does, once
  // it has changed.
  void note(const Arrival& arrival);

 private:
  using Clock = std::chrono::steady_clock;
  using Stamp = std::tuple<std::uint64_t, std::uint64_t, std::int64_t>;

  struct Known {
    Stamp stamp;
    bool is_learnt = false;
  };
  struct Waiting {
    Stamp stamp;
    Clock::time_point since;
  };

  static Stamp stamp_of(const PartFile& file) {
    return {file.entry.inode, file.entry.size, file.entry.changed};
  }
  bool is_new(const PartFile& file);

  const Job& job_;
  std::map<std::string, Known> known_;  // By path.
  std::set<Stamp> learnt_;              // Of this machine's files.
  std::map<std::string, Waiting> waiting_;
};

}  // namespace lockstep::follow
