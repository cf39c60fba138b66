# What the daemons of a cluster and its commands say to each other.
@0x955128636e837c93;

using Common = import "common.capnp";
using Common.message;

$Common.namespace("lockstep::message");

struct Duty $message {
  # Coordinator's daemon to worker's: all that it should be doing.
  stint @0 :UInt64;  # One process, for one job; 0 for none.
  job @1 :UInt64;
  member @2 :Text;       # That process's name.
  key @3 :Text;          # The job's own token, which is all that its process gets.
  paths @4 :List(Text);  # That it must be able to use.
  outsideHost @5 :Text;  # The coordinator's machine, as others reach it.
  release @6 :Bool;      # Hand the job over.
  dropped @7 :Bool;      # The job has given the process up.
  drain @8 :Bool;        # Hand the job over, and exit.
  trustedNetwork @9 :Bool;
}

struct Standing $message {
  # Worker's daemon to coordinator's, every second and on any change.
  duty @0 :Duty;  # The last that it took up.
  running @1 :Bool;
  draining @2 :Bool;
  refuses @3 :Bool;  # It cannot serve this job at all.
  cause @4 :Text;    # Why the process ended, unless it was meant to.
}

struct Enlist $message {
  # Worker's daemon to coordinator's, first on each connection.
  name @0 :Text;
  instance @1 :UInt64;  # Tells two daemons of one name apart.
  host @2 :Text;
  build @3 :Text;
  processor @4 :Text;
  device @5 :Text;
  threads @6 :UInt32;
  dialledHost @7 :Text;  # The coordinator's address as this worker has it, unless that is loopback.
  standing @8 :Standing;
  hostBytes @9 :UInt64;  # Of memory.
  gpuBytes @10 :UInt64;
  classes @11 :List(Text);  # As in Hello.
}
