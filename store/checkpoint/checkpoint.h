#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/hash.h"
#include "base/storage/files.h"
#include "base/version.h"
#include "store/checkpoint/publish.h"

namespace lockstep::checkpoint {

// How far a job has come. With the shards, it is all the state that there is.
struct TrainingProgress {
  std::uint64_t step = 0;     // Steps done.
  std::uint64_t updates = 0;  // Those that were not skipped.
  std::uint64_t skipped_in_a_row = 0;
  double epoch_loss = 0;  // Summed over the samples of the latest epoch,
  std::uint64_t epoch_samples = 0;

  bool operator==(const TrainingProgress&) const = default;
};

struct ShardRecord {
  std::uint64_t size = 0;
  Hash128 checksum;
};

// The metrics of one step's weights on data.valid, by name.
struct StepMetrics {
  std::uint64_t step = 0;
  std::vector<std::pair<std::string, double>> values;
};

// For a learning rate that falls on a plateau.
struct Plateaus {
  double best = 0;           // The metric's value to beat.
  std::uint64_t waited = 0;  // Validations since it was beaten, or since the rate last fell.
  std::uint32_t count = 0;   // How often the rate has fallen.
};

// All that later steps depend on of a job's validations so far.
struct ValidationRecord {
  Hash128 data_digest;
  StepMetrics latest;
  // With train.early_stop, of the multiples of train.eval_every. Its checkpoint is kept as long as this one.
  std::optional<StepMetrics> best;
  std::optional<Plateaus> plateaus;
};

// A checkpoint's manifest.json.
struct Checkpoint {
  std::string folder;  // Where it was found; not stored.
  TrainingProgress progress;
  std::string job;    // TOML.
  std::string model;  // ModelSpec as JSON.
  Hash128 data_digest;
  std::string processor;
  Hash128 fingerprint;
  std::vector<ShardRecord> shards;
  std::uint64_t sample_count = 0;  // 0 if the manifest does not say.
  std::optional<ValidationRecord> validation;
  // Of the job and the data that its run began with, and so the same in all of that run's checkpoints. Zero
  // if that run began under a release that did not record it.
  Hash128 job_digest;
  std::uint32_t arithmetic = kArithmeticVersion;
};

// The checkpoints/ folder of a run. Files that Lockstep did not write may lie anywhere in it, and stay.
class CheckpointDir {
 public:
  // Given a `job_digest`, it reads no checkpoint that has another.
  CheckpointDir(storage::Files& files, const std::string& run_folder, std::optional<Hash128> job_digest = {})
      : files_(&files), root_(run_folder + "/checkpoints"), job_digest_(job_digest) {}

  // Rising.
  std::vector<std::uint64_t> steps() const;
  std::string folder(std::uint64_t step) const;
  // What Lockstep did not write, and lies where a checkpoint or one of its files may have to go.
  std::vector<std::string> obstacles() const;
  // Reads the manifest alone. Throws bad_input.
  Checkpoint read(std::uint64_t step) const;
  // Throws unless every shard matches its checksum.
  void verify(const Checkpoint& checkpoint) const;
  // Reads and verifies it. If it or its best step's is damaged, adds a warning that names the file.
  std::optional<Checkpoint> if_sound(std::uint64_t step, std::vector<std::string>& warnings) const;
  // The latest whose files all match their checksums. Each damaged one that is passed over adds a warning.
  std::optional<Checkpoint> latest_sound(std::vector<std::string>& warnings) const;

  // The folder of all drafts. Whoever publishes them should make it, since NFS remembers a failed lookup.
  std::string drafts() const { return root_ + "/.lockstep-drafts"; }
  // Where owners write their shards. Each attempt has its own, so a late writer can spoil nothing.
  std::string draft_folder(std::uint64_t step, std::uint64_t attempt) const;
  // Adds the manifest to the draft in `checkpoint.folder`, moves it into place, and keeps only the `keep`
  // latest, and their best steps'. Its cost does not grow with their number.
  Checkpoint publish(Checkpoint checkpoint, std::uint64_t keep) const;
  // Call it while nothing is being saved.
  void clear_drafts() const;
  void discard_after(std::uint64_t step) const;
  // Both of those, and the drafts' folder goes too.
  void clear_after(std::uint64_t step) const;
  // The same, and step 0 too.
  void clear() const;

 private:
  std::string discarded() const { return root_ + "/.lockstep-discarded"; }
  std::vector<std::uint64_t> named_steps() const;
  void discard(std::uint64_t step) const;
  void prune(std::uint64_t latest, std::uint64_t keep) const;

  storage::Files* files_;
  std::string root_;
  std::optional<Hash128> job_digest_;
  // What steps() would give, or empty until prune() has asked it. Copies share it, so one thread publishes.
  std::shared_ptr<std::set<std::uint64_t>> published_ = std::make_shared<std::set<std::uint64_t>>();
};

}  // namespace lockstep::checkpoint
