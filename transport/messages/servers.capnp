# What parameter servers, their directory and their clients say to each other.
@0x82efd9c7957e3594;

using Common = import "common.capnp";
using Common.ParameterSlice;
using Common.message;

$Common.namespace("lockstep::message");

struct Request $message {
  id @0 :UInt64;
  verb @1 :Text;
  arguments @2 :Text;  # JSON.
  portions @3 :List(ParameterSlice);
}

struct Reply $message {
  id @0 :UInt64;
  body @1 :Text;  # JSON.
  portions @2 :List(ParameterSlice);
}
