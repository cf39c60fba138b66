#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/json.h"
#include "job/job.h"

// What the service keeps about a job, and passes between its processes as JSON.
namespace lockstep::service {

inline constexpr std::size_t kMaxSubmissionBytes = std::size_t{1} << 20;

// A job as its user gave it. Only the coordinator's children parse it, so a bad one cannot harm the daemon.
struct Submission {
  std::string path;  // Absolute.
  std::string text;
  std::vector<Override> overrides;
  std::string folder;  // The shell's,
  std::string home;    // and what ~ meant there.
  bool resume = false;
  bool force = false;
};

enum class JobState : std::uint8_t { kQueued, kRunning, kCancelling, kDone, kFailed, kCancelled };
inline constexpr const char* kStateNames[] = {"queued", "running", "cancelling",
                                              "done",   "failed",  "cancelled"};

inline const char* name_of(JobState state) { return kStateNames[static_cast<std::size_t>(state)]; }
inline bool has_ended(JobState state) { return state >= JobState::kDone; }

// Which workers a job can use.
struct Wants {
  std::uint64_t workers = 1;
  std::uint64_t min_workers = 1;
  std::string device;     // Empty for any,
  std::string processor;  // as this is until the job has trained.
  bool mixed = false;
  Precision precision = Precision::kFp32;

  std::uint64_t least() const { return std::min(min_workers, workers); }
};

struct JobEntry {
  std::uint64_t id = 0;
  std::string key;
  JobState state = JobState::kQueued;
  std::int64_t priority = 0;
  std::string name;
  std::string out;
  Wants wants;
  double submitted = 0;  // Unix times; 0 for not yet.
  double started = 0;
  double ended = 0;

  std::uint64_t starts = 0;
  bool claimed = false;  // The output folder is this job's own.
  // With the cluster's token, it gives the job's. Empty while no worker holds any of the job.
  std::string salt;

  Json progress = Json::object();
  Json summary;  // As in summary.json.
  Json error;
};

// What `status` prints: once a job has written summary.json, exactly that.
Json status_of(const JobEntry& entry);
// A line of `jobs`.
Json listing_of(const JobEntry& entry);

Json as_json(const Submission& submission);
Submission submission_from(const Json& json);
Json as_json(const Wants& wants);
Wants wants_from(const Json& json);
// Without the id, the key and the state, which are columns of their own.
Json as_json(const JobEntry& entry);
JobEntry entry_from(const Json& json);

}  // namespace lockstep::service
