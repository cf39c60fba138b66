#include "api/run/event_logger.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "api/evaluation/reports.h"
#include "base/log.h"
#include "base/text.h"

namespace lockstep::run {
namespace {

void say(const event::WorkerJoined& joined) { log_debug(joined.name + " has joined"); }
void say(const event::Draining& draining) { log_line(draining.name + " is draining"); }
void say(const event::WorkerLeft& left) { log_line(left.name + " has left"); }
void say(const event::Warning& warning) { log_line("warning: " + warning.text); }

void say(const event::WorkerLost& lost) {
  log_line(fmt::format("warning: lost {} at step {}{}: {}", lost.name, lost.step + 1,
                       lost.awaited.empty() ? "" : ", waiting for " + lost.awaited, lost.cause));
}

void say(const event::Checkpointed& saved) {
  log_debug(fmt::format("the checkpoint of step {} took {:.3f} s", saved.step, saved.seconds));
}

void say(const event::Validated& validated) {
  const auto& [digest, latest, best, plateaus] = validated.record;
  std::string standing;
  if (best)
    standing =
        best->step == latest.step ? "; the best so far" : fmt::format("; the best is step {}", best->step);
  if (plateaus && plateaus->count > 0)
    standing += fmt::format("; the rate has fallen {}", counted(plateaus->count, "time"));
  log_line(fmt::format("validation at step {}: {}{}", latest.step,
                       latest.values.empty() ? "no metric is finite" : evaluation::as_text(latest.values),
                       standing));
}

void say(const event::Waiting& waiting) {
  log_line(fmt::format("waiting for workers: there are {}, and the job needs {}", waiting.workers,
                       waiting.needed));
}

void say(const event::LanesShared& shared) {
  log_debug(fmt::format("lanes from step {}: {}", shared.step + 1, shared.lanes));
}

}  // namespace

template <class Event>
void EventLogger::tell(const Event& event) {
  if constexpr (requires { say(event); }) say(event);
}

void EventLogger::tell(const event::Began& began) {
  const std::string members = counted(began.workers, "worker");
  if (began.recovery) {
    log_line(fmt::format("recovered: going on from step {} on {}", began.step, members));
  } else if (begun_ && !began.for_new_samples) {
    log_line(fmt::format("going on from step {} on {}", began.step, members));
  }
  begun_ = true;
  log_debug("the workers run on " + began.processor);
}

void EventLogger::tell(const event::Stepped& stepped) {
  if (stepped.progress.step <= furthest_) return;
  furthest_ = stepped.progress.step;
  if (stepped.skipped)
    log_line(fmt::format("warning: step {} is skipped: its gradient is not finite", furthest_));
}

void EventLogger::hear(const JobEvent& event) {
  std::visit([&](const auto& typed) { tell(typed); }, event);
}

}  // namespace lockstep::run
