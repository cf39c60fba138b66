@0xd5e4a34c643ec59e;
# The headers of messages; messages.h says what they mean. Raise kProtocolVersion with any change.

$import "/capnp/c++.capnp".namespace("lockstep::wire");

struct Header {
  payloads @0 :UInt32;  # How many payloads follow this header.

  # In the order of the Message variant.
  union {
    hello @1 :Hello;
    heartbeat @2 :Heartbeat;
    drain @3 :Drain;
    dismiss @4 :Dismiss;
    fence @5 :Fence;
    fenced @6 :Fenced;
    start @7 :Start;
    fetch @8 :Fetch;
    parcel @9 :Parcel;
    ready @10 :Ready;
    assign @11 :Assign;
    pull @12 :Pull;
    pulled @13 :Pulled;
    push @14 :Push;
    copy @15 :Copy;
    reduced @16 :Reduced;
    commit @17 :Commit;
    save @18 :Save;
    saved @19 :Saved;
    failed @20 :Failed;
    peerLost @21 :PeerLost;
    duty @22 :Duty;
    standing @23 :Standing;
    enlist @24 :Enlist;
    request @25 :Request;
    reply @26 :Reply;
  }
}

# What the two ends say about their connection; control.h says what it means.
struct Control {
  union {
    greeting @0 :Greeting;
    offer @1 :Offer;
    declined @2 :Void;
    heard @3 :Void;
    switched @4 :Void;
  }
}

struct Greeting {
  version @0 :UInt32;  # Every version must keep this field, so that any two can tell that they differ.
  locality @1 :Text;
  rdma @2 :Bool;
  tcp @3 :Bool;
}

struct Offer {
  address @0 :Data;
  key @1 :Data;
}

# Little-endian elements.
struct Array {
  union {
    bytes @0 :Data;
    payloadSize @1 :UInt64;  # The array is the next payload, of this many bytes.
  }
}

struct Generation {
  job @0 :UInt64;
  number @1 :UInt32;
}

struct ExactSum {
  digits @0 :List(UInt64);
  finite @1 :Bool;
}

struct Hash128 {
  low @0 :UInt64;
  high @1 :UInt64;
}

struct Error {
  badInput @0 :Bool;
  file @1 :Text;
  line @2 :UInt64;
  cause @3 :Text;
  remedy @4 :Text;
}

struct DensePiece {
  first @0 :UInt64;
  values @1 :Array;
}

struct TableRows {
  ids @0 :Array;
  values @1 :Array;
  counts @2 :Array;
  ages @3 :Array;
}

struct ParameterSlice {
  dense @0 :List(DensePiece);
  tables @1 :List(TableRows);
}

struct Tally {
  step @0 :UInt64;
  updates @1 :UInt64;
  skippedInARow @2 :UInt64;
  epochLoss @3 :Float64;
  epochSamples @4 :UInt64;
}

struct Verdict {
  after @0 :Tally;
  denseClip @1 :Float32;
  tableClip @2 :Float32;
  skip @3 :Bool;
}

struct Wait {
  what @0 :UInt8;
  step @1 :UInt64;
  first @2 :UInt32;
  last @3 :UInt32;
}

struct Pace {
  steps @0 :UInt64;
  lanes @1 :UInt64;
  seconds @2 :Float64;
}

struct Spent {
  steps @0 :UInt64;
  data @1 :Float64;
  pull @2 :Float64;
  compute @3 :Float64;
  reduce @4 :Float64;
  waiting @5 :Float64;
}

struct Hello {
  name @0 :Text;
  address @1 :Text;
  host @2 :Text;
  build @3 :Text;
  processor @4 :Text;
  device @5 :Text;
  draining @6 :Bool;
  gpu @7 :Text;
  classes @8 :List(Text);
}

struct Heartbeat {
  generation @0 :Generation;
  active @1 :Bool;
  stuckIn @2 :Text;
  stuckFor @3 :Float64;
  wait @4 :Wait;
  pace @5 :Pace;
  spent @6 :Spent;
}

struct Drain {}

struct Dismiss {
  cause @0 :Text;
}

struct Fence {
  generation @0 :Generation;
}

struct Fenced {
  generation @0 :Generation;
  started @1 :UInt32;
  ran @2 :UInt32;
  tally @3 :Tally;
  reach @4 :UInt64;
  held @5 :Array;
  owned @6 :Array;
  verdicts @7 :List(Verdict);
}

struct Start {
  generation @0 :Generation;
  job @1 :Text;
  model @2 :Text;
  samples @3 :Text;
  addresses @4 :List(Text);
  rank @5 :UInt32;
  ownerCount @6 :UInt32;
  owners @7 :Array;
  copies @8 :Array;
  sources @9 :Array;
  tally @10 :Tally;
  keep @11 :Bool;
  verdicts @12 :List(Verdict);
  checkpoint @13 :Text;
  nccl @14 :Bool;
}

struct Fetch {
  generation @0 :Generation;
  asker @1 :UInt32;
  slots @2 :Array;
}

struct Parcel {
  generation @0 :Generation;
  source @1 :UInt32;
  slots @2 :Array;
  state @3 :ParameterSlice;
  past @4 :List(ParameterSlice);
  waiting @5 :List(TableRows);
}

struct Ready {
  generation @0 :Generation;
  rendezvous @1 :Array;
}

struct Assign {
  generation @0 :Generation;
  firstStep @1 :UInt64;
  firstLane @2 :UInt32;
  laneCount @3 :UInt32;
  laneCounts @4 :Array;
  rendezvous @5 :Array;
}

struct Pull {
  generation @0 :Generation;
  step @1 :UInt64;
  asker @2 :UInt32;
  ids @3 :List(Array);
  tablesOnly @4 :Bool;
}

struct Pulled {
  generation @0 :Generation;
  step @1 :UInt64;
  owner @2 :UInt32;
  dense @3 :List(Array);
  rows @4 :List(Array);
}

struct Push {
  generation @0 :Generation;
  step @1 :UInt64;
  owner @2 :UInt32;
  firstLane @3 :UInt32;
  laneCount @4 :UInt32;
  gradient @5 :ParameterSlice;
  last @6 :Bool;
  loss @7 :ExactSum;
  pulls @8 :List(Pull);
}

struct Copy {
  generation @0 :Generation;
  step @1 :UInt64;
  owner @2 :UInt32;
  gradient @3 :ParameterSlice;
}

struct Reduced {
  generation @0 :Generation;
  step @1 :UInt64;
  loss @2 :ExactSum;
  denseSquares @3 :ExactSum;
  tableSquares @4 :ExactSum;
  fingerprint @5 :Hash128;
}

struct Commit {
  generation @0 :Generation;
  verdict @1 :Verdict;
}

struct Save {
  generation @0 :Generation;
  step @1 :UInt64;
  folder @2 :Text;
}

struct Saved {
  generation @0 :Generation;
  step @1 :UInt64;
  size @2 :UInt64;
  checksum @3 :Hash128;
  fingerprint @4 :Hash128;
  failure @5 :Text;
}

struct Failed {
  generation @0 :Generation;
  error @1 :Error;
}

struct PeerLost {
  generation @0 :Generation;
  rank @1 :UInt32;
  cause @2 :Text;
}

struct Duty {
  stint @0 :UInt64;
  job @1 :UInt64;
  member @2 :Text;
  key @3 :Text;
  paths @4 :List(Text);
  outsideHost @5 :Text;
  release @6 :Bool;
  dropped @7 :Bool;
  drain @8 :Bool;
  trustedNetwork @9 :Bool;
}

struct Standing {
  duty @0 :Duty;
  running @1 :Bool;
  draining @2 :Bool;
  refuses @3 :Bool;
  cause @4 :Text;
}

struct Enlist {
  name @0 :Text;
  instance @1 :UInt64;
  host @2 :Text;
  build @3 :Text;
  processor @4 :Text;
  device @5 :Text;
  threads @6 :UInt32;
  dialledHost @7 :Text;
  standing @8 :Standing;
  hostBytes @9 :UInt64;
  gpuBytes @10 :UInt64;
  classes @11 :List(Text);
}

struct Request {
  id @0 :UInt64;
  verb @1 :Text;
  arguments @2 :Text;
  portions @3 :List(ParameterSlice);
}

struct Reply {
  id @0 :UInt64;
  body @1 :Text;
  portions @2 :List(ParameterSlice);
}
