#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"
#include "base/hash.h"
#include "base/numeric/exact_sum.h"
#include "base/parameter_slice.h"

// What coordinators and workers say to each other; protocol.capnp is its form on the wire.
// Arrays travel beside the header as payloads, uncopied. Steps count from 0, and "the state at step s" is the
// one after s commits.
namespace lockstep::message {

// One job on one set of workers. Whatever is stamped with another is late, and is dropped.
struct Generation {
  std::uint64_t job = 0;
  std::uint32_t number = 0;

  bool operator==(const Generation&) const = default;
};

// A checkpoint's Progress.
struct Tally {
  std::uint64_t step = 0;
  std::uint64_t updates = 0;
  std::uint64_t skipped_in_a_row = 0;
  double epoch_loss = 0;
  std::uint64_t epoch_samples = 0;
};

// The coordinator's decision on step `after.step - 1`.
struct Verdict {
  Tally after;
  float dense_clip = 1;
  float table_clip = 1;
  bool skip = false;
};

// The earliest thing that a worker lacks.
struct Wait {
  // In the order in which a step needs them.
  enum class For : std::uint8_t { kShards, kWeights, kGradient, kCopy, kNothing };

  For what = For::kNothing;
  std::uint64_t step = 0;
  std::uint32_t first = 0;  // The first and last rank that it is due from; for a gradient, lane.
  std::uint32_t last = 0;

  bool before(const Wait& other) const {
    if (what == For::kNothing || other.what == For::kNothing) return what < other.what;
    return step != other.step ? step < other.step : what < other.what;
  }
};

// What a worker has computed in one generation.
struct Pace {
  std::uint64_t steps = 0;
  std::uint64_t lanes = 0;
  double seconds = 0;
};

// Where a worker's seconds have gone in one generation, up to its latest commit.
struct Spent {
  std::uint64_t steps = 0;
  double data = 0;  // It waited for its samples,
  double pull = 0;  // or for weights, once it had applied the commit that they need.
  double compute = 0;
  double reduce = 0;   // From having every lane's gradient until it had applied their sum.
  double waiting = 0;  // For others' gradients.
};

// Worker to coordinator, first on each connection.
struct Hello {
  std::string name;
  std::string address;  // Where other workers reach it, and what tells it from them.
  std::string host;
  std::string build;  // Workers of one job must agree on this.
  std::string processor;
  std::string device;
  bool draining = false;
  std::string gpu;  // What tells its GPU from any other, if it can use NCCL.
  // Of its arithmetic, by precision. Workers that compute must agree on the job's.
  std::vector<std::string> classes;
};

// Worker to coordinator, while it lives.
struct Heartbeat {
  Generation generation;
  bool active = false;   // It has worked, or heard from a peer, since the last one.
  std::string stuck_in;  // The task that has stood still longest, if any does,
  double stuck_for = 0;  // and for how many seconds, less the allowance for a disk.
  Wait wait;
  Pace pace;
  Spent spent;
};

// Worker to coordinator: it wants to leave.
struct Drain {};

// Coordinator to worker: exit. With a cause, it was dropped.
struct Dismiss {
  std::string cause;
};

// Coordinator to worker: stop all work of earlier generations, and say what you hold.
struct Fence {
  Generation generation;
};

// Worker to coordinator. What it holds cannot change until the next Start.
struct Fenced {
  Generation generation;
  std::uint32_t started = 0;      // The generation that last gave it its state; 0 if it has none.
  std::uint32_t ran = 0;          // The last that it knows to have begun training.
  Tally tally;                    // Of its state.
  std::uint64_t reach = 0;        // The step that the gradients it holds can take it to.
  Array<std::uint16_t> held;      // Slots,
  Array<std::uint16_t> owned;     // and those of them that it served.
  std::vector<Verdict> verdicts;  // The last few that it applied.
};

// Coordinator to worker: bring your slots to the state at `tally.step`.
struct Start {
  Generation generation;
  std::string job;                     // TOML, with every default.
  std::string model;                   // ModelSpec as JSON.
  std::string samples;                 // Where the training samples are, as open_samples() takes it.
  std::vector<std::string> addresses;  // Of every member, by rank.
  std::uint32_t rank = 0;
  std::uint32_t owner_count = 0;  // Members beyond these only hand their slots over.
  Array<std::uint16_t> owners;    // A rank for each slot,
  Array<std::uint16_t> copies;    // its second holder if it has one,
  Array<std::uint16_t> sources;   // and whom to fetch it from. With no sources, all comes from `checkpoint`.
  Tally tally;
  bool keep = false;              // Its own state is of use,
  std::vector<Verdict> verdicts;  // once these are applied.
  std::string checkpoint;         // A folder; empty for new weights.
  bool nccl = false;              // Dense weights and gradients are to go by NCCL.
};

// Worker to source: send the first few of these slots.
struct Fetch {
  Generation generation;
  std::uint32_t asker = 0;
  Array<std::uint16_t> slots;
};

// Source to worker: all that there is of some slots.
struct Parcel {
  Generation generation;
  std::uint32_t source = 0;
  Array<std::uint16_t> slots;
  ParameterSlice state;
  std::vector<ParameterSlice> past;  // What each recent commit overwrote, the latest first.
  std::vector<TableRows> waiting;    // By table: the ids that are being counted, with no values.
};

// Worker to coordinator: it holds all its slots.
struct Ready {
  Generation generation;
  Array<std::uint8_t> rendezvous;  // From rank 0, for NCCL: where the members' communicators meet.
};

// Coordinator to worker: its lanes from `first_step` on. The first of a generation also begins its training.
struct Assign {
  Generation generation;
  std::uint64_t first_step = 0;
  std::uint32_t first_lane = 0;
  std::uint32_t lane_count = 0;
  // If dense weights and gradients go by NCCL: every owner's count of lanes, and rank 0's rendezvous.
  Array<std::uint32_t> lane_counts;
  Array<std::uint8_t> rendezvous;
};

// Worker to owner. It is answered once the owner has the state that `step` reads.
struct Pull {
  Generation generation;
  std::uint64_t step = 0;
  std::uint32_t asker = 0;
  std::vector<Array<std::uint64_t>> ids;  // By table, distinct.
  bool tables_only = false;
};

// Owner to worker.
struct Pulled {
  Generation generation;
  std::uint64_t step = 0;
  std::uint32_t owner = 0;
  std::vector<Array<float>> dense;  // By run of the owner's blocks.
  std::vector<Array<float>> rows;   // By table, in the order of the ids.
};

// Worker to reducer: some of one owner's share of the gradient of a whole subtree of lanes. Large strips of
// the dense part go ahead as the backward pass finishes them.
struct Push {
  Generation generation;
  std::uint64_t step = 0;
  std::uint32_t owner = 0;
  std::uint32_t first_lane = 0;
  std::uint32_t lane_count = 0;
  ParameterSlice gradient;
  bool last = false;        // Only the last has tables,
  ExactSum loss;            // and the loss over the subtree's samples.
  std::vector<Pull> pulls;  // For a later step. It could not be answered sooner, so it rides along.
};

// Owner to the second holder of some of its slots: their share of the whole gradient.
struct Copy {
  Generation generation;
  std::uint64_t step = 0;
  std::uint32_t owner = 0;
  ParameterSlice gradient;
};

// Worker to coordinator: it holds the gradient of all its slots, copies too.
struct Reduced {
  Generation generation;
  std::uint64_t step = 0;
  ExactSum loss;           // Over the whole batch.
  ExactSum dense_squares;  // These three are of the slots that it owns.
  ExactSum table_squares;
  Hash128 fingerprint;
};

// Coordinator to worker.
struct Commit {
  Generation generation;
  Verdict verdict;
};

// Coordinator to owner: write the state at `step` into `folder`.
struct Save {
  Generation generation;
  std::uint64_t step = 0;
  std::string folder;
};

// Owner to coordinator: its file is on the disk, or it has given up.
struct Saved {
  Generation generation;
  std::uint64_t step = 0;
  std::uint64_t size = 0;
  Hash128 checksum;
  Hash128 fingerprint;  // Of this owner's share of the state.
  std::string failure;
};

// Worker to coordinator: it cannot go on with this generation.
struct Failed {
  Generation generation;
  Error error;
};

// Worker to coordinator: its link to another member broke. With its own rank, its communicator did.
struct PeerLost {
  Generation generation;
  std::uint32_t rank = 0;
  std::string cause;
};

// The rest are between the daemons of a cluster and its commands. The coordinator's daemon also sends a
// worker's an empty Heartbeat every second, and Dismiss to turn it away.

// Coordinator's daemon to worker's: all that it should be doing.
struct Duty {
  std::uint64_t stint = 0;  // One process, for one job; 0 for none.
  std::uint64_t job = 0;
  std::string member;              // That process's name.
  std::string key;                 // The job's own token, which is all that its process gets.
  std::vector<std::string> paths;  // That it must be able to use.
  std::string outside_host;        // The coordinator's machine, as others reach it.
  bool release = false;            // Hand the job over.
  bool dropped = false;            // The job has given the process up.
  bool drain = false;              // Hand the job over, and exit.
  bool trusted_network = false;

  bool operator==(const Duty&) const = default;
};

// Worker's daemon to coordinator's, every second and on any change.
struct Standing {
  Duty duty;  // The last that it took up.
  bool running = false;
  bool draining = false;
  bool refuses = false;  // It cannot serve this job at all.
  std::string cause;     // Why the process ended, unless it was meant to.
};

// Worker's daemon to coordinator's, first on each connection.
struct Enlist {
  std::string name;
  std::uint64_t instance = 0;  // Tells two daemons of one name apart.
  std::string host;
  std::string build;
  std::string processor;
  std::string device;
  std::uint32_t threads = 0;
  std::string dialled_host;  // The coordinator's address as this worker has it, unless that is loopback.
  Standing standing;
  std::uint64_t host_bytes = 0;  // Of memory.
  std::uint64_t gpu_bytes = 0;
  std::vector<std::string> classes;  // As in Hello.
};

// A command to the coordinator's daemon, and its answer. `arguments` and `body` are JSON. Parameter servers
// and their clients say all that they have to in these too (worker/shard_server/protocol.h), and only they
// send portions.
struct Request {
  std::uint64_t id = 0;
  std::string verb;
  std::string arguments;
  std::vector<ParameterSlice> portions;
};

struct Reply {
  std::uint64_t id = 0;
  std::string body;
  std::vector<ParameterSlice> portions;
};

}  // namespace lockstep::message

namespace lockstep {

using Message = std::variant<message::Hello, message::Heartbeat, message::Drain, message::Dismiss,
                             message::Fence, message::Fenced, message::Start, message::Fetch, message::Parcel,
                             message::Ready, message::Assign, message::Pull, message::Pulled, message::Push,
                             message::Copy, message::Reduced, message::Commit, message::Save, message::Saved,
                             message::Failed, message::PeerLost, message::Duty, message::Standing,
                             message::Enlist, message::Request, message::Reply>;

// Whether the message is stamped with this generation.
inline bool is_of(const Message& message, message::Generation generation) {
  return std::visit(
      [&](const auto& body) {
        if constexpr (requires { body.generation; }) return body.generation == generation;
        return false;
      },
      message);
}

}  // namespace lockstep
