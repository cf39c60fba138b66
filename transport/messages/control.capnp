# What the two ends of a connection say about the connection itself.
@0xf96e34d0e2e9eecf;

using Common = import "common.capnp";

$Common.namespace("lockstep::control");

struct Greeting {
  # First, from each end. Every version must be able to read it, so that any two can tell that they differ.
  version @0 :UInt32;
  locality @1 :Text;  # This and the rest are the sender's Media.
  rdma @2 :Bool;
  tcp @3 :Bool;
}

struct Offer {
  # How to reach the sender over UCX. From the dialler, and then from the listener in answer.
  address @0 :Text;
  key @1 :List(UInt8) $Common.length(16);
}

struct Declined {
  # UCX will not serve this connection.
}

struct Heard {
  # The other end's probe has come over UCX.
}

struct Switched {
  # The sender's further parts go over UCX.
}

struct Control $Common.packed {
  union {
    greeting @0 :Greeting;
    offer @1 :Offer;
    declined @2 :Declined;
    heard @3 :Heard;
    switched @4 :Switched;
  }
}
