# The annotations that generate.py understands, and the types that several schemas use.
@0x890667719afbb3f8;
$namespace("lockstep::message");

annotation namespace(file) :Text;
# The C++ namespace of the file's types.

annotation message(struct) :Void;
# The struct is an alternative of the variant Message, so a Network can send it.

annotation packed(struct) :Void;
# The struct travels by itself, so pack() and unpack() take it.

annotation builtIn(struct) :Void;
# The codec itself converts the struct, which has another shape in C++.

annotation definedIn(struct) :Text;
# This header already defines the struct, in its folder's namespace, with the same members.

annotation optional(field) :Void;
# The list has one element or none, and becomes a std::optional.

annotation length(field) :UInt32;
# The list has exactly this many elements, and becomes a std::array.

struct Header $builtIn {
  # What goes first on the wire for each message.
  payloads @0 :UInt32;  # How many large arrays follow the header.
  kind @1 :UInt64;      # The id that Cap'n Proto gives the body's struct.
  body @2 :AnyPointer;
}

struct Array(Elements) $builtIn {
  # Becomes lockstep::Array, whose elements are not copied. They are little-endian.
  bytes @0 :Data;
  payloadSize @1 :UInt64;  # Unless it is 0, the array is the next payload, of this many bytes.
}

using Floats = Array(List(Float32));
using Ids = Array(List(UInt64));
using Counts = Array(List(UInt32));
using Slots = Array(List(UInt16));
using Ranks = Array(List(UInt16));
using Octets = Array(List(UInt8));

struct Error $builtIn {
  # Becomes lockstep::Error.
  badInput @0 :Bool;
  file @1 :Text;
  line @2 :UInt64;
  cause @3 :Text;
  remedy @4 :Text;
  diskIsFull @5 :Bool;
}

struct ExactSum $definedIn("base/numeric/exact_sum.h") {
  digits @0 :List(UInt64) $length(11);
  finite @1 :Bool;
}

struct Hash128 $definedIn("base/hash.h") {
  low @0 :UInt64;
  high @1 :UInt64;
}

struct DensePiece $definedIn("base/parameter_slice.h") {
  first @0 :UInt64;
  values @1 :Floats;
}

struct TableRows $definedIn("base/parameter_slice.h") {
  ids @0 :Ids;
  values @1 :Floats;
  counts @2 :Counts;
  ages @3 :Counts;
}

struct ParameterSlice $definedIn("base/parameter_slice.h") {
  dense @0 :List(DensePiece);
  tables @1 :List(TableRows);
}

struct Generation {
  # One placement of the slots on one set of members. Whatever is stamped with another is late, and is dropped.
  group @0 :UInt64;  # A job's id, or a random number for one run of a directory.
  number @1 :UInt32;
}

struct ShardFile {
  # What a manifest records of one owner's file.
  size @0 :UInt64;
  checksum @1 :Hash128;
}
