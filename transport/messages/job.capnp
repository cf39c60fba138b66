# What a job's coordinator and workers say to each other. Steps count from 0, and "the state at step s" is the
# one after s commits.
@0xd3989cd9b114d125;

using Common = import "common.capnp";
using Common.Counts;
using Common.Error;
using Common.ExactSum;
using Common.Floats;
using Common.Hash128;
using Common.Ids;
using Common.Octets;
using Common.ParameterSlice;
using Common.Ranks;
using Common.Slots;
using Common.TableRows;
using Common.message;

$Common.namespace("lockstep::message");

struct Generation {
  # One job on one set of workers. Whatever is stamped with another is late, and is dropped.
  job @0 :UInt64;
  number @1 :UInt32;
}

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

struct Hello $message {
  # Worker to coordinator, first on each connection.
  name @0 :Text;
  address @1 :Text;  # Where other workers reach it, and what tells it from them.
  host @2 :Text;
  build @3 :Text;  # Workers of one job must agree on this.
  processor @4 :Text;
  device @5 :Text;
  draining @6 :Bool;
  gpu @7 :Text;            # What tells its GPU from any other, if it can use NCCL.
  classes @8 :List(Text);  # Of its arithmetic, by precision. Workers that compute must agree on the job's.
}

struct Heartbeat $message {
  # Worker to coordinator, while it lives.
  generation @0 :Generation;
  active @1 :Bool;       # It has worked, or heard from a peer, since the last one.
  stuckIn @2 :Text;      # The task that has stood still longest, if any does.
  stuckFor @3 :Float64;  # For how many seconds it has, less the allowance for a disk.
  wait @4 :Wait;
  pace @5 :Pace;
  spent @6 :Spent;
}

struct Drain $message {
  # Worker to coordinator: it wants to leave.
}

struct Dismiss $message {
  # Coordinator to worker: exit. With a cause, it was dropped.
  cause @0 :Text;
}

struct Fence $message {
  # Coordinator to worker: stop all work of earlier generations, and say what you hold.
  generation @0 :Generation;
}

struct Fenced $message {
  # Worker to coordinator. What it holds cannot change until the next Start.
  generation @0 :Generation;
  started @1 :UInt32;  # The generation that last gave it its state; 0 if it has none.
  ran @2 :UInt32;      # The last generation that it knows to have begun training.
  tally @3 :Tally;     # Of its state.
  reach @4 :UInt64;    # The step that the gradients it holds can take it to.
  held @5 :Slots;
  owned @6 :Slots;             # Those of `held` that it served.
  verdicts @7 :List(Verdict);  # The last few that it applied.
}

struct Start $message {
  # Coordinator to worker: bring your slots to the state at `tally.step`.
  generation @0 :Generation;
  job @1 :Text;              # TOML, with every default.
  model @2 :Text;            # ModelSpec as JSON.
  samples @3 :Text;          # Where the training samples are, as open_samples() takes it.
  addresses @4 :List(Text);  # Of every member, by rank.
  rank @5 :UInt32;
  ownerCount @6 :UInt32;  # Members beyond these only hand their slots over.
  owners @7 :Ranks;       # By slot.
  copies @8 :Ranks;       # Each slot's second holder, if it has one.
  sources @9 :Ranks;      # Whom to fetch each slot from. With no sources, all comes from `checkpoint`.
  tally @10 :Tally;
  keep @11 :Bool;  # Its own state is of use, once `verdicts` are applied.
  verdicts @12 :List(Verdict);
  checkpoint @13 :Text;  # A folder; empty for new weights.
  nccl @14 :Bool;        # Dense weights and gradients are to go by NCCL.
}

struct Fetch $message {
  # Worker to source: send the first few of these slots.
  generation @0 :Generation;
  asker @1 :UInt32;
  slots @2 :Slots;
}

struct Parcel $message {
  # Source to worker: all that there is of some slots.
  generation @0 :Generation;
  source @1 :UInt32;
  slots @2 :Slots;
  state @3 :ParameterSlice;
  past @4 :List(ParameterSlice);  # What each recent commit overwrote, the latest first.
  waiting @5 :List(TableRows);    # By table: the ids that are being counted, with no values.
}

struct Ready $message {
  # Worker to coordinator: it holds all its slots.
  generation @0 :Generation;
  rendezvous @1 :Octets;  # From rank 0, for NCCL: where the members' communicators meet.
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
}

struct Pulled $message {
  # Owner to worker.
  generation @0 :Generation;
  step @1 :UInt64;
  owner @2 :UInt32;
  dense @3 :List(Floats);  # By run of the owner's blocks.
  rows @4 :List(Floats);   # By table, in the order of the ids.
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
}

struct Commit $message {
  # Coordinator to worker.
  generation @0 :Generation;
  verdict @1 :Verdict;
}

struct Save $message {
  # Coordinator to owner: write the state at `step` into `folder`.
  generation @0 :Generation;
  step @1 :UInt64;
  folder @2 :Text;
}

struct Saved $message {
  # Owner to coordinator: its file is on the disk, or it has given up.
  generation @0 :Generation;
  step @1 :UInt64;
  size @2 :UInt64;
  checksum @3 :Hash128;
  fingerprint @4 :Hash128;  # Of this owner's share of the state.
  failure @5 :Text;
}

struct Failed $message {
  # Worker to coordinator: it cannot go on with this generation.
  generation @0 :Generation;
  error @1 :Error;
}

struct PeerLost $message {
  # Worker to coordinator: its link to another member broke. With its own rank, its communicator did.
  generation @0 :Generation;
  rank @1 :UInt32;
  cause @2 :Text;
}
