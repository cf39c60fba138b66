#pragma once

#include <set>
#include <string>

#include "coordinator/job/job_order.h"
#include "job/stored_model.h"
#include "tests/simulator/dice.h"

namespace lockstep::sim::jobs {

// Where jobs write, on the simulated disk.
inline constexpr const char* kRunFolder = "/run";

// Makes the jobs that are simulated. Their samples are real files, in a temporary folder that goes with this.
class JobMaker {
 public:
  JobMaker();
  JobMaker(const JobMaker&) = delete;
  JobMaker& operator=(const JobMaker&) = delete;
  ~JobMaker();

  // A small job whose model counts how often each sample was trained on.
  JobOrder pick(Dice& dice) const;
  static JobOrder order_for(Job job);

 private:
  std::string folder_;
};

// For a picked job that follows its data: each of its epochs, as a file that arrives. None for another.
std::vector<Segment> arrivals_of(const JobOrder& order);

// Throws unless the model of a picked job has been trained on each sample once an epoch, less the times that
// the sample was in one of the `skipped` steps.
void check_sample_counts(const JobOrder& order, const StoredModel& model,
                         const std::set<std::uint64_t>& skipped);

}  // namespace lockstep::sim::jobs
