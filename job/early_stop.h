#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "job/job.h"
#include "store/checkpoint/checkpoint.h"

// When a job is validated, and what follows from the results. Only the job and its checkpoint decide.
namespace lockstep {

// Each multiple of train.eval_every is, and the last step.
bool is_validated(const TrainSettings& train, std::uint64_t step, std::uint64_t total_steps);
// So is step 0 of a job that starts from model.init and stops early, which then cannot end worse than it
// began.
bool validates_its_start(const Job& job);
bool has_own_validation(const checkpoint::Checkpoint& checkpoint);

std::optional<double> metric_of(const checkpoint::StepMetrics& metrics, const std::string& name);
checkpoint::ValidationRecord with_validation(const Job& job,
                                             const std::optional<checkpoint::ValidationRecord>& before,
                                             checkpoint::StepMetrics latest, Hash128 data_digest);
bool has_run_out_of_patience(const TrainSettings& train,
                             const std::optional<checkpoint::ValidationRecord>& record);

// Whether later steps, or the choice of the model, depend on the validations.
inline bool follows_validation(const Job& job) {
  return job.train.early_stop.patience > 0 || job.watches_for_plateaus();
}
// The validation of the step whose model is saved, if the job ends here.
const checkpoint::StepMetrics& chosen_validation(const TrainSettings& train,
                                                 const checkpoint::ValidationRecord& record);

// Whether the job has nothing left to do.
bool is_final(const TrainSettings& train, const checkpoint::Checkpoint& checkpoint,
              std::uint64_t total_steps);
// Whether a run whose last checkpoint this is has written its model. One that follows its data does so at any
// stop.
bool may_have_ended_at(const Job& job, const checkpoint::Checkpoint& last);
// The checkpoint whose weights are the model of a job that ended with `last`.
checkpoint::Checkpoint chosen_checkpoint(const TrainSettings& train,
                                         const checkpoint::CheckpointDir& checkpoints,
                                         const checkpoint::Checkpoint& last);

}  // namespace lockstep
