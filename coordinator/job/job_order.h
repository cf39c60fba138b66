#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "job/batch_schedule.h"
#include "job/evaluation/scores.h"
#include "job/model_spec.h"
#include "store/checkpoint/checkpoint.h"

// What a coordinator is given, and what it reports.
namespace lockstep {

// Samples that the workers measure.
struct HeldOut {
  std::string samples;  // As open_samples() takes it.
  std::uint64_t count = 0;
  bool from_training = false;
  Hash128 digest;
};

// With data.follow, the samples so far. Those of a step never change.
class SampleFeed {
 public:
  virtual ~SampleFeed() = default;
  // How many steps have samples. It only grows, returns at once, and is safe from any thread.
  virtual std::uint64_t steps() const = 0;
  // The segment of that step, or else the last, and some that follow it. It may read files.
  virtual std::vector<Segment> segments_from(std::uint64_t step) = 0;
};

struct JobOrder {
  std::uint64_t id = 0;
  Job job;  // With every default.
  ModelSpec model;
  std::string samples;  // As open_samples() takes it.
  std::uint64_t sample_count = 0;
  Hash128 data_digest;
  std::optional<checkpoint::Checkpoint> checkpoint;  // To go on from.
  std::optional<HeldOut> valid;
  std::optional<HeldOut> test;
  // Throws if output.dir no longer leads to this job's folder. It may be empty, and is safe from any thread.
  std::function<void()> check_folder;
  // Whether UCX may use TCP, and NCCL may leave the host. It is the operator's word, and is not journalled.
  bool trusted_network = false;
  std::shared_ptr<SampleFeed> feed;
  // For output.export_every. It runs on the disk's queue, before any later checkpoint can replace this one.
  std::function<void(const checkpoint::Checkpoint&)> export_checkpoint;
};

// That of the checkpoints which the order leads to.
Hash128 job_digest_of(const JobOrder& order);

namespace event {

// Every member holds its slots at `step`. It comes again after each change of members.
struct Began {
  std::uint64_t step = 0;
  std::string processor;
  std::size_t workers = 0;
  bool recovery = false;            // A fault led to it, and not just a join or a drain.
  std::uint64_t steps_redone = 0;   // That had been committed.
  std::size_t slots_moved = 0;      // From worker to worker.
  bool after_wrong_result = false;  // The steps that are done again may have other results this time.
  std::uint64_t samples = 0;        // In the steps so far.
  bool for_new_samples = false;     // The members are the same.
};

// After a recovery, a step may be reported again.
struct Stepped {
  checkpoint::TrainingProgress progress;  // After the step.
  std::uint64_t samples = 0;              // In all the steps so far.
  double loss = 0;
  double gradient_norm = 0;
  bool skipped = false;
  std::optional<Hash128> fingerprint;      // Of the step's update: its ids, blocks and gradient.
  std::optional<double> progressive_loss;  // At the last step of a segment, the mean over all of it.
};

// A checkpoint is about to be written.
struct Saving {
  std::uint64_t step = 0;
};

struct Checkpointed {
  std::uint64_t step = 0;
  double seconds = 0;
};

// After a recovery, it may be reported again.
struct Validated {
  checkpoint::ValidationRecord record;
};

// Something went wrong, and the job goes on.
struct Warning {
  std::string text;
};

// Too few workers can train.
struct Waiting {
  std::size_t workers = 0;
  std::size_t needed = 0;
};

struct WorkerJoined {
  std::string name;
};

// A worker has asked to leave,
struct Draining {
  std::string name;
};

// and has been let go.
struct WorkerLeft {
  std::string name;
};

struct WorkerLost {
  std::string name;
  std::string cause;
  std::uint64_t step = 0;  // How many had been committed.
  std::string awaited;     // What the job was waiting for from it; empty if nothing.
  bool is_faulty = false;  // It has computed wrongly, or may have, so its device must not be used again.
};

// Lanes are shared anew from `step` on, since some workers are slower than others, or no longer are.
struct LanesShared {
  std::uint64_t step = 0;
  std::vector<std::pair<std::string, std::uint32_t>> lanes;  // By worker.
};

// About once a second: where each worker's time has gone, in seconds a step. A straggler does little waiting.
struct StepTimes {
  struct Worker {
    std::string name;
    std::uint32_t lanes = 0;
    double data = 0;  // These are as in message::Spent.
    double pull = 0;
    double compute = 0;
    double reduce = 0;
    double waiting = 0;
  };
  std::vector<Worker> workers;
};

struct Ended {
  enum class How : std::uint8_t { kDone, kStopped, kFailed };
  static constexpr const char* kNames[] = {"done", "stopped", "failed"};

  How how = How::kDone;
  std::optional<checkpoint::Checkpoint> checkpoint;  // The latest.
  std::optional<Error> error;
  std::optional<evaluation::Metrics> test;  // Of the model that the job has chosen.

  const char* state() const { return kNames[static_cast<std::size_t>(how)]; }
};

}  // namespace event

using JobEvent =
    std::variant<event::Began, event::Stepped, event::Saving, event::Checkpointed, event::Warning,
                 event::Waiting, event::WorkerJoined, event::Draining, event::WorkerLeft, event::WorkerLost,
                 event::LanesShared, event::StepTimes, event::Validated, event::Ended>;

}  // namespace lockstep
