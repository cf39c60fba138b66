# The replication protocol, which a job's coordinator speaks with its workers, and the directory with its
# parameter servers. docs/internals/replication.md explains it.
@0x90ec985786bf5b7c;

using Common = import "common.capnp";
using Common.Error;
using Common.Generation;
using Common.Hash128;
using Common.Ids;
using Common.Octets;
using Common.ParameterSlice;
using Common.Ranks;
using Common.ShardFile;
using Common.Slots;
using Common.TableRows;
using Common.message;
using Job = import "job.capnp";
using Servers = import "servers.capnp";

$Common.namespace("lockstep::message");

struct Hello $message {
  # Member to coordinator, first on each connection.
  name @0 :Text;
  address @1 :Text;  # Where other members reach it, and what tells it from them.
  host @2 :Text;
  build @3 :Text;
  draining @4 :Bool;

  processor @5 :Text;      # Of a worker.
  gpu @6 :Text;            # What tells a worker's GPU from any other, if it can use NCCL.
  classes @7 :List(Text);  # Of a worker's arithmetic, by precision.

  instance @8 :UInt64;  # Of a server: a random number for its process, which servers.json records.
  replicas @9 :UInt32;  # How many holders a server asks for each slot to have.

  arithmetic @10 :UInt32;  # Its version, which must be the coordinator's.
}

struct Heartbeat $message {
  # A sign of life, in either direction. Only a member fills it in.
  generation @0 :Generation;
  active @1 :Bool;       # Since the last one it has had work, or has heard from a peer.
  computed @2 :Bool;     # Work in memory has moved on since the last one.
  usedDisk @3 :Bool;     # Work on the disk has moved on since the last one.
  stuckIn @4 :Text;      # The task that has stood still longest, if any does.
  stuckFor @5 :Float64;  # For how many seconds it has, less the allowance for a disk.

  wait @6 :Job.Wait;
  pace @7 :Job.Pace;
  spent @8 :Job.Spent;
}

struct Drain $message {
  # Member to coordinator: it wants to hand its slots over and leave.
}

struct Dismiss $message {
  # Coordinator to member or client, last on a connection.

  enum Reason {
    released @0;  # It is no longer needed.
    dropped @1;   # It was silent, stuck or cut off.
    refused @2;   # Dialling again would not help.
  }

  cause @0 :Text;  # For people.
  reason @1 :Reason;
}

struct Fence $message {
  # Coordinator to member: stop all work of earlier generations, and report what you hold.
  generation @0 :Generation;
}

struct ShardReport {
  # A job has one shard, whose id is 0. A server has one for each tensor, with the tensor's id.
  id @0 :UInt64;
  step @1 :UInt64;   # How many steps it has applied.
  reach @2 :UInt64;  # The step that the gradients it holds can take it to.
  held @3 :Slots;
}

struct Fenced $message {
  # Member to coordinator. What it holds cannot change until the next Start.
  generation @0 :Generation;
  shards @1 :List(ShardReport);
  owned @2 :Slots;  # Those that it last served.
  job @3 :Job.JobReport;
}

struct ShardStep {
  id @0 :UInt64;
  step @1 :UInt64;
}

struct Start $message {
  # Coordinator to member: bring your shards to these steps, and fetch the slots that you lack.
  generation @0 :Generation;
  addresses @1 :List(Text);  # Of every member, by rank.
  rank @2 :UInt32;
  ownerCount @3 :UInt32;  # Members beyond these only hand their slots over.
  owners @4 :Ranks;       # By slot.
  copies @5 :Ranks;       # Each slot's second holder, if it has one.
  sources @6 :Ranks;      # Whom to fetch each slot from. It is empty if nobody has state of any use.
  keep @7 :Bool;          # This member's state is of use.
  steps @8 :List(ShardStep);

  job @9 :Job.JobStart;
  tensors @10 :List(Servers.TensorStart);
}

struct Fetch $message {
  # Member to source: send the first few of these slots.
  generation @0 :Generation;
  shard @1 :UInt64;
  slots @2 :Slots;
}

struct LastPushes {
  # The number of one client's last push that each of a parcel's slots has had.
  client @0 :UInt64;
  numbers @1 :Ids;
}

struct Parcel $message {
  # Source to member: all that there is of some slots of one shard.
  generation @0 :Generation;
  shard @1 :UInt64;
  source @2 :UInt32;
  slots @3 :Slots;
  state @4 :ParameterSlice;
  past @5 :List(ParameterSlice);    # What each recent commit overwrote, the latest first.
  waiting @6 :List(TableRows);      # By table: the ids that are being counted, with no values.
  lastPushes @7 :List(LastPushes);  # Of a tensor without lanes.
}

struct Ready $message {
  # Member to coordinator: it holds all its slots.
  generation @0 :Generation;
  rendezvous @1 :Octets;  # From a job's rank 0, for NCCL: where the members' communicators meet.
}

struct Activate $message {
  # Coordinator to member: all are ready, so drop the slots that are no longer yours.
  generation @0 :Generation;
}

struct Activated $message {
  # Owner to coordinator: it holds just its own slots, and serves them.
  generation @0 :Generation;
}

struct Save $message {
  # Coordinator to owner: write the slots that you own into `folder`, and go on working meanwhile.
  generation @0 :Generation;
  step @1 :UInt64;  # Of a job.
  folder @2 :Text;
}

struct Saved $message {
  # Owner to coordinator: its files are on the disk, or it has given up.
  generation @0 :Generation;
  step @1 :UInt64;
  files @2 :List(ShardFile);  # By shard.
  fingerprint @3 :Hash128;    # Of this owner's share of a job's state.
  error @4 :List(Error) $Common.optional;
}

struct Failed $message {
  # Member to coordinator: it cannot go on with this generation.
  generation @0 :Generation;
  error @1 :Error;
}

struct PeerLost $message {
  # Member to coordinator: its link to another member broke. With its own rank, its NCCL communicator did.
  generation @0 :Generation;
  rank @1 :UInt32;
  cause @2 :Text;
}
