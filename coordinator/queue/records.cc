#include "coordinator/queue/records.h"

namespace lockstep::service {
namespace {

Json time_or_null(double time) { return time > 0 ? Json(time) : Json(); }

}  // namespace

Json listing_of(const JobEntry& entry) {
  Json listing = {{"id", entry.id},
                  {"name", entry.name},
                  {"state", name_of(entry.state)},
                  {"reason", ""},
                  {"priority", entry.priority},
                  {"out", entry.out},
                  {"submitted", entry.submitted},
                  {"started", time_or_null(entry.started)},
                  {"ended", time_or_null(entry.ended)},
                  {"wanted_workers", entry.wants.workers}};
  for (const char* count : {"steps", "samples", "workers", "recoveries", "steps_redone"})
    listing[count] = entry.progress.value(count, Json(0));
  for (const char* figure : {"total_steps", "loss", "step_ms", "samples_per_s"})
    listing[figure] = entry.progress.value(figure, Json());
  if (entry.summary.is_object()) {
    for (const char* key : {"steps", "samples", "fingerprint", "train_loss", "valid", "best_step",
                            "stopped_early", "test", "step_ms", "samples_per_s"}) {
      if (entry.summary.contains(key)) listing[key] = entry.summary.at(key);
    }
  }
  if (!entry.error.is_null()) listing["error"] = entry.error.at("cause");
  return listing;
}

Json status_of(const JobEntry& entry) {
  return entry.summary.is_object() ? entry.summary : listing_of(entry);
}

Json as_json(const Submission& submission) {
  Json overrides = Json::array();
  for (const Override& change : submission.overrides)
    overrides.push_back(Json::array({change.assignment, change.flag}));
  return {{"path", submission.path},     {"text", submission.text}, {"overrides", overrides},
          {"folder", submission.folder}, {"home", submission.home}, {"resume", submission.resume},
          {"force", submission.force}};
}

Submission submission_from(const Json& json) {
  Submission submission{json.at("path"),   json.at("text"), {}, json.at("folder"), json.at("home"),
                        json.at("resume"), json.at("force")};
  for (const Json& change : json.at("overrides"))
    submission.overrides.push_back({change.at(0), change.at(1)});
  return submission;
}

Json as_json(const Wants& wants) {
  return {{"workers", wants.workers}, {"min_workers", wants.min_workers},
          {"device", wants.device},   {"processor", wants.processor},
          {"mixed", wants.mixed},     {"precision", wants.precision}};
}

Wants wants_from(const Json& json) {
  return {json.at("workers"),   json.at("min_workers"), json.at("device"),
          json.at("processor"), json.at("mixed"),       json.value("precision", Precision::kFp32)};
}

Json as_json(const JobEntry& entry) {
  return {{"priority", entry.priority},
          {"name", entry.name},
          {"out", entry.out},
          {"wants", as_json(entry.wants)},
          {"submitted", entry.submitted},
          {"started", entry.started},
          {"ended", entry.ended},
          {"starts", entry.starts},
          {"claimed", entry.claimed},
          {"salt", entry.salt},
          {"progress", entry.progress},
          {"summary", entry.summary},
          {"error", entry.error}};
}

JobEntry entry_from(const Json& json) {
  JobEntry entry{.priority = json.at("priority"),
                 .name = json.at("name"),
                 .out = json.at("out"),
                 .wants = wants_from(json.at("wants")),
                 .submitted = json.at("submitted"),
                 .started = json.at("started"),
                 .ended = json.at("ended"),
                 .starts = json.at("starts"),
                 .claimed = json.at("claimed"),
                 .salt = json.value("salt", "")};
  entry.progress = json.at("progress");
  entry.summary = json.at("summary");
  entry.error = json.at("error");
  return entry;
}

}  // namespace lockstep::service
