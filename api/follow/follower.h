#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "api/follow/file_watch.h"
#include "base/repeater.h"
#include "coordinator/job/job_order.h"
#include "data/dataset.h"

namespace lockstep::follow {

// The samples of a job that follows its data: those of the arrivals so far, and of each file that comes
// later.
class Follower final : public SampleFeed {
 public:
  // The job has every default, and the dataset is that of the first arrival.
  Follower(Job job, const Dataset& dataset, std::vector<Arrival> arrivals);

  std::uint64_t steps() const override { return steps_; }
  std::vector<Segment> segments_from(std::uint64_t step) override;

  std::uint64_t samples_before(std::uint64_t step) const;
  std::uint64_t files_learnt_before(std::uint64_t step) const;
  std::uint64_t files_set_aside() const;

  // Writes the arrivals so far into the job's data.replay.
  void begin_record() const;
  // Looks for new files on a thread of its own until stop(), and adds them to that record.
  void watch();
  // Records the step that the job has ended at, unless that is 0.
  void stop(std::uint64_t step);

 private:
  void take_up(const std::vector<PartFile>& files);
  void record(Arrival arrival, const std::shared_ptr<const Samples>& samples);
  void count(std::size_t arrival);
  std::shared_ptr<const Samples> samples_of(std::size_t segment);

  const Job job_;
  const Schema schema_;
  const std::shared_ptr<const Samples> first_samples_;
  FileWatch watch_{job_};
  std::string last_fault_;

  mutable std::mutex mutex_;
  std::vector<Arrival> arrivals_;  // One thread at a time adds to it, and may read it without the mutex.
  std::vector<Segment> segments_;
  std::vector<std::size_t> arrival_of_;                         // By segment.
  std::map<std::size_t, std::shared_ptr<const Samples>> open_;  // By segment. The cache keeps these.
  std::size_t in_training_ = 0;                                 // The first segment that was last asked for.
  std::atomic<std::uint64_t> steps_ = 0;
  std::atomic<bool> is_stopping_ = false;

  std::optional<Repeater> watcher_;
};

}  // namespace lockstep::follow
