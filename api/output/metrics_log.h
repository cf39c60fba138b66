#pragma once

#include <optional>
#include <string>

#include "api/output/log_file.h"
#include "api/output/run_files.h"
#include "base/json.h"
#include "coordinator/job/job_order.h"

namespace lockstep::output {

// One JSON object, with its line end.
std::string metrics_line(const event::Stepped& stepped);

// A run's metrics.jsonl and TensorBoard events. Each step is in them once, however often it was done.
// A disk that refuses them stops nothing: it gets a warning, and they are written when it takes them.
class MetricsLog {
 public:
  // Keeps what the folder's log holds up to `step`, and goes on from there.
  MetricsLog(const std::string& folder, std::uint64_t step);

  // The line of a step that will be `validated` is held back until its metrics are added too.
  void add(const event::Stepped& stepped, bool validated = false);
  void add(const checkpoint::StepMetrics& validation);
  // Returns why some lines are not in the files yet, if any are not.
  std::optional<Error> flush();

 private:
  void release();
  void warn_once(const Error& error);

  std::string folder_;
  std::uint64_t last_step_;
  std::string held_;
  LogFile lines_;
  LogFile events_;
  bool warned_ = false;
};

struct LoggedStep {
  std::uint64_t step = 0;
  Json fields;
};

// Reads a metrics.jsonl. A last line that a crash has torn is left out; any other bad line is bad_input.
class MetricsReader {
 public:
  explicit MetricsReader(const std::string& path);

  std::optional<LoggedStep> next();

 private:
  Origin where_;
  Bytes content_;
  std::string_view rest_;
  std::uint64_t last_step_ = 0;
};

}  // namespace lockstep::output
