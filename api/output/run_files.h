#pragma once

#include <string>
#include <vector>

// The names that a run writes in its folder, and how its files are told from others that have those names.
namespace lockstep::output {

inline constexpr const char* kJobFile = "job.toml";
inline constexpr const char* kSummaryFile = "summary.json";
inline constexpr const char* kMetricsFile = "metrics.jsonl";
// A step's line, while it waits for its validation.
inline constexpr const char* kHeldMetricsFile = ".held-metrics.jsonl";
inline constexpr const char* kEventsPrefix = "events.out.tfevents.";
inline constexpr const char* kEventsEnding = ".lockstep";
inline constexpr const char* kCategoryTextsFile = "categories.texts";
inline constexpr const char* kPreviousModelFile = "previous-model.safetensors";
inline constexpr const char* kPreviousModelFolder = "previous-model";  // For one that is split.
inline constexpr const char* kExportFolder = "export";
inline constexpr const char* kExportsFolder = "exports";  // Those of output.export_every.
inline constexpr const char* kArrivalsFolder = "arrivals";
// Empty. While it is there, the folder's model and export are those of the run that --force is replacing.
inline constexpr const char* kReplacingFile = ".lockstep-replacing";

bool is_events_file(const std::string& name);
// Whether a run may write, or write in, an entry of this name.
bool is_run_entry(const std::string& name);

// What lies at the paths that a run may write. Each is judged by its content.
struct RunFiles {
  std::vector<std::string> own;
  std::vector<std::string> foreign;

  static RunFiles in(const std::string& folder);
};

// The model file or index of a run's or an export's folder, or the path itself if it is a file. Throws if an
// export's description is damaged.
std::string model_path(const std::string& run);

}  // namespace lockstep::output
