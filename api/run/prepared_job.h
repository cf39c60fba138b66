#pragma once

#include <functional>
#include <string>
#include <vector>

#include "api/follow/follower.h"
#include "coordinator/job/job_order.h"
#include "data/dataset.h"
#include "job/batch_schedule.h"
#include "job/model_spec.h"

namespace lockstep::run {

// A job with its data read, its defaults filled in and its model checked: all that can fail before training.
struct PreparedJob {
  Job job;
  Dataset dataset;
  ModelSpec model;
  std::shared_ptr<const ModelGraph> graph;
  std::shared_ptr<follow::Follower> follower;  // With data.follow.
  bool is_replay = false;
  bool has_own_arrivals = false;  // Whether they were read from the job's own folder.

  BatchSchedule batches() const { return {job.train, dataset.train->size()}; }
  std::uint64_t samples_before(std::uint64_t step) const {
    return follower ? follower->samples_before(step) : batches().samples_before(step);
  }
  // One that goes on from a checkpoint keeps the layers that it began with.
  JobOrder order(const std::optional<checkpoint::Checkpoint>& checkpoint) const;
  std::vector<std::string> warnings() const;
  // What was inferred, and what will be trained, in a few lines.
  std::vector<std::string> description() const;
  // With those that the job has set aside as its own slice to validate on.
  std::uint64_t training_rows() const;
  std::size_t dense_weights() const;
};

// `when_slow` is called now and then once reading has taken a noticeable time, and may throw.
PreparedJob prepare_job(Job job, const std::function<void()>& when_slow = {});

}  // namespace lockstep::run
