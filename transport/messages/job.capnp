# What a job's coordinator and workers say to each other in a step. Steps count from 0, and "the state at step
# s" is the one after s commits.
@0xd3989cd9b114d125;

using Common = import "common.capnp";
using Common.Counts;
using Common.ExactSum;
using Common.Floats;
using Common.Generation;
using Common.Hash128;
using Common.Ids;
using Common.Octets;
using Common.ParameterSlice;
using Common.message;

$Common.namespace("lockstep::message");

struct Tally {
  # A checkpoint's Progress.
  step @0 :UInt64;
  updates @1 :UInt64;
  skippedInARow @2 :UInt64;
  epochLoss @3 :Float64;
  epochSamples @4 :UInt64;
}

struct Verdict {
  # The coordinator's decision on step `after.step - 1`.
  after @0 :Tally;
  denseClip @1 :Float32 = 1;
  tableClip @2 :Float32 = 1;
  skip @3 :Bool;
  groupClips @4 :List(Float32);  # By optimizer group.
  plateaus @5 :UInt32;           # How often validation has lowered the learning rate.
}

struct Wait {
  # The earliest thing that a worker lacks.

  enum For {
    # In the order in which a step needs them.
    shards @0;
    weights @1;
    gradient @2;
    copy @3;
    nothing @4;
  }

  what @0 :For = nothing;
  step @1 :UInt64;
  first @2 :UInt32;  # The first and last rank that it is due from; for a gradient, lane.
  last @3 :UInt32;
}

struct Pace {
  # What a worker has computed in one generation.
  steps @0 :UInt64;
  lanes @1 :UInt64;
  seconds @2 :Float64;
}

struct Spent {
  # Where a worker's seconds have gone in one generation, up to its latest commit.
  steps @0 :UInt64;
  data @1 :Float64;  # Waiting for its samples.
  pull @2 :Float64;  # Waiting for weights, once it had applied the commit that they need.
  compute @3 :Float64;
  reduce @4 :Float64;   # From having every lane's gradient until it had applied their sum.
  waiting @5 :Float64;  # For others' gradients.
}

struct JobReport {
  # What a fenced worker adds to the report of its shard.
  started @0 :UInt32;          # The generation that last gave it its state; 0 if it has none.
  ran @1 :UInt32;              # The last generation that it knows to have been activated.
  tally @2 :Tally;             # Of its state.
  verdicts @3 :List(Verdict);  # The last few that it applied.
}

struct Segment {
  # As in job/batch_schedule.h.
  samples @0 :Text;
  count @1 :UInt64;
  firstStep @2 :UInt64;
  samplesBefore @3 :UInt64;
}

struct JobStart {
  # What a Start tells a worker of its job.
  toml @0 :Text;     # With every default.
  model @1 :Text;    # ModelSpec as JSON.
  samples @2 :Text;  # Where the training samples are, as open_samples() takes it.
  tally @3 :Tally;
  verdicts @4 :List(Verdict);  # They take the state that it keeps to `tally`.
  checkpoint @5 :Text;         # The folder to read if the Start has no sources; empty for new weights.
  nccl @6 :Bool;               # Dense weights and gradients are to go by NCCL.
  segments @7 :List(Segment);  # With data.follow, in place of `samples`: all that this generation may train on.
}

struct Assign $message {
  # Coordinator to worker: its lanes from `first_step` on. The first of a generation also begins its training.
  generation @0 :Generation;
  firstStep @1 :UInt64;
  firstLane @2 :UInt32;
  laneCount @3 :UInt32;
  laneCounts @4 :Counts;  # Every owner's, if dense weights and gradients go by NCCL.
  rendezvous @5 :Octets;  # Rank 0's, if they do.
}

struct Pull $message {
  # Worker to owner. It is answered once the owner has the state that `step` reads.
  generation @0 :Generation;
  step @1 :UInt64;
  asker @2 :UInt32;
  ids @3 :List(Ids);  # By table, distinct.
  tablesOnly @4 :Bool;
  toCheck @5 :Bool;  # For a Recompute. An asker beyond the owners is the coordinator.
  toScore @6 :Bool;  # For a Score: the state at `step` itself, and only the rows that exist.
  wholeTable @7 :UInt32;  # With that, 1 + the number of a table whose every row is wanted, or 0.
  partFirst @8 :UInt64;  # Unless the count is 0, only these dense weights are wanted. The owner has already
  partCount @9 :UInt64;  # answered the step's other pull.
}

struct Pulled $message {
  # Owner to worker.
  generation @0 :Generation;
  step @1 :UInt64;
  owner @2 :UInt32;
  dense @3 :List(Floats);  # By run of the owner's blocks.
  rows @4 :List(Floats);   # By table, in the order of the ids.
  toCheck @5 :Bool;
  toScore @6 :Bool;
  ids @7 :List(Ids);  # With that, by table: those that the rows are of.
  isPart @8 :Bool;
  partFirst @9 :UInt64;
}

struct Push $message {
  # Worker to reducer: some of one owner's share of the gradient of a whole subtree of lanes. Large strips of
  # the dense part go ahead as the backward pass finishes them.
  generation @0 :Generation;
  step @1 :UInt64;
  owner @2 :UInt32;
  firstLane @3 :UInt32;
  laneCount @4 :UInt32;
  gradient @5 :ParameterSlice;
  last @6 :Bool;         # Only the last has tables and a loss.
  loss @7 :ExactSum;     # Over the subtree's samples.
  pulls @8 :List(Pull);  # For a later step. It could not be answered sooner, so it rides along.
}

struct Copy $message {
  # Owner to the second holder of some of its slots: their share of the whole gradient.
  generation @0 :Generation;
  step @1 :UInt64;
  owner @2 :UInt32;
  gradient @3 :ParameterSlice;
}

struct Reduced $message {
  # Worker to coordinator: it holds the gradient of all its slots, copies too. The squares and the fingerprint
  # are of the slots that it owns.
  generation @0 :Generation;
  step @1 :UInt64;
  loss @2 :ExactSum;  # Over the whole batch.
  denseSquares @3 :ExactSum;
  tableSquares @4 :ExactSum;
  fingerprint @5 :Hash128;
  groupSquares @6 :List(ExactSum);  # By optimizer group; the other two lack them.
}

struct Digest $message {
  # Worker to coordinator, before its pushes for a step that is double-checked: a hash of all that they hold.
  generation @0 :Generation;
  step @1 :UInt64;
  digest @2 :Hash128;
}

struct Recompute $message {
  # Coordinator to worker: compute these lanes of a step that is reduced, and push nothing.
  generation @0 :Generation;
  step @1 :UInt64;
  firstLane @2 :UInt32;
  laneCount @3 :UInt32;
}

struct Recomputed $message {
  # Worker to coordinator: the Digest that those lanes should have had.
  generation @0 :Generation;
  step @1 :UInt64;
  digest @2 :Hash128;
}

struct Score $message {
  # Coordinator to worker: measure these held-out samples. No step is committed until it has answered.
  generation @0 :Generation;
  step @1 :UInt64;
  samples @2 :Text;  # As open_samples() takes it.
  first @3 :UInt64;
  count @4 :UInt64;
  fromTraining @5 :Bool;  # They were cut from the training data, and so lack its share of negatives.
  fromCheckpoint @6 :Bool;  # The owners are past the step, so its weights are those of its checkpoint.
}

struct Scored $message {
  # Worker to coordinator: what those samples add to the metrics, batch by batch.
  generation @0 :Generation;
  step @1 :UInt64;
  first @2 :UInt64;
  sums @3 :Octets;
}

struct Commit $message {
  # Coordinator to worker.
  generation @0 :Generation;
  verdict @1 :Verdict;
}
