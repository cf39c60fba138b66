#pragma once

#include <functional>
#include <optional>

#include "api/run/local_cluster.h"
#include "api/run/run_folder.h"
#include "base/json.h"
#include "job/evaluation/scores.h"

// What a run does in its folder, wherever its workers are.
namespace lockstep::run {

struct RunResult {
  Json summary;
  std::optional<evaluation::Metrics> test;
  std::optional<Error> error;
  int signal = 0;  // That stopped it.
  event::Ended::How how = event::Ended::How::kDone;
};

// Describes the job, has `train` take it as far as it goes, and if that is the end, writes and tests the
// model. A resume that the workers cannot take up is thrown, with the folder unchanged.
RunResult carry_out(const PreparedJob& prepared, RunFolder& folder,
                    const std::function<LocalOutcome(const JobOrder&, JobWatcher&)>& train);

void write_summary(const RunFolder& folder, const RunResult& result);

}  // namespace lockstep::run
