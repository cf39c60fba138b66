#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "transport/messages/network.h"
#include "worker/shard_server/spec.h"

// What the directory, servers and clients say. Each of these travels as the JSON of a Request, whose verb is
// kVerb, and floats as its portions. Whatever is answered gets an Answer, in a Reply with the same id.
namespace lockstep::servers {

// Time is counted in ticks, so that a process which was suspended blames nobody.
inline constexpr std::chrono::milliseconds kTick{250};
inline constexpr unsigned kSilentTicks = 40;
// A client sends a push again for this long at most, and servers remember it for twice as long.
inline constexpr std::chrono::hours kLongestRetry{1};

// Clients and servers poll for this long before they sleep.
inline constexpr std::chrono::microseconds kLinger{200};

inline constexpr std::size_t kMostServers = 256;
inline constexpr std::size_t kMostClients = 4096;

using Slots = std::vector<std::uint16_t>;
using TensorId = std::uint64_t;  // Creating or loading a tensor gives it a new one.

enum class Fault : std::uint8_t { kNone, kBadInput, kFailure, kLost, kUnreachable };

struct Status {
  Fault fault = Fault::kNone;
  std::string text;

  explicit operator bool() const { return fault != Fault::kNone; }
};

Status trouble_from(const Error& error);
inline Status current_trouble() { return trouble_from(current_error()); }

struct Listed {
  TensorId id = 0;
  Spec spec;
  std::string made_by = {};  // The request, so that it is known if it comes again.
};

// Null if there is none.
const Listed* find_tensor(const std::vector<Listed>& tensors, const std::string& name);

// One generation: who holds which slots of what.
struct View {
  static constexpr std::string_view kVerb = "kv.view";
  std::uint64_t generation = 0;
  std::vector<std::string> names;  // By rank.
  std::vector<std::string> addresses;
  Slots owners;  // Empty while nothing is served.
  Slots copies;
  std::vector<Listed> tensors;
  std::string loss;  // Why some slots have no holder.
};

// Between the directory and each of the others, every tick.
struct Pulse {
  static constexpr std::string_view kVerb = "kv.pulse";
  bool moving = false;  // Slots have moved or loaded since the last one,
  bool saving = false;  // or a save has gone on.
  std::string note;     // What holds everything up, if anything does.
};

struct Answer {
  Status trouble;
  std::string waiting;     // If it is not empty, this is only news, and the answer is still to come.
  std::uint64_t step = 0;  // How many are committed.
  std::uint64_t rows = 0;
  std::string details;  // The JSON of a Holdings or a Ledger.
};

// Client to directory, first on each connection.
struct Greet {
  static constexpr std::string_view kVerb = "kv.greet";
  std::uint64_t client = 0;
};

// Client to directory and servers, last: all its pushes have arrived whole.
struct Farewell {
  static constexpr std::string_view kVerb = "kv.farewell";
  std::uint64_t client = 0;
};

// Client to directory or server: it no longer waits for the answer to the request with this one's id.
struct Withdraw {
  static constexpr std::string_view kVerb = "kv.withdraw";
  std::uint64_t client = 0;
};

// Client to directory. A new tensor's first values are its portion.
struct Change {
  static constexpr std::string_view kVerb = "kv.change";
  enum class Kind : std::uint8_t { kLook, kCreate, kDrop, kSave, kLoad };
  Kind kind = Kind::kLook;   // A look changes nothing, and is answered once the client has a view.
  std::uint64_t number = 0;  // Among the client's requests.
  Spec spec;                 // To drop, only the name.
  std::string folder;
};

// Client to directory.
struct Barrier {
  static constexpr std::string_view kVerb = "kv.barrier";
  std::string name;
  std::uint64_t count = 0;
};

// Client to server. A pull's portion has ids that the server owns, and a push's the gradient of all that it
// holds.
struct Access {
  static constexpr std::string_view kVerb = "kv.access";
  enum class Kind : std::uint8_t { kPull, kPush, kMeasure };
  Kind kind = Kind::kPull;
  std::uint64_t generation = 0;
  TensorId tensor = 0;
  bool at_step = false;
  std::uint64_t step = 0;
  std::uint32_t lane = 0;
  std::uint64_t client = 0;
  std::uint64_t number = 0;  // Among the client's requests.
};

// Server to directory, first on each connection.
struct Enrol {
  static constexpr std::string_view kVerb = "kv.enrol";
  std::uint64_t instance = 0;
  std::string name;
  std::string host;
  std::string address;
  std::string build;
  std::uint32_t replicas = 1;
};

// Server to directory: it wants to hand its slots over. Directory to server: exit; with a cause, as a
// failure.
struct Leave {
  static constexpr std::string_view kVerb = "kv.leave";
  std::string cause;
};

// Server to directory: it has the whole gradient of every step before this one.
// Directory to server: all have, so apply them.
struct Reach {
  static constexpr std::string_view kVerb = "kv.reach";
  std::uint64_t generation = 0;
  TensorId tensor = 0;
  std::uint64_t step = 0;
};

// These two amend the view of the present generation, so others' calls go on meanwhile.

// Directory to server, with the first values as the portion: make it, serve it, and answer. Then to clients.
struct Add {
  static constexpr std::string_view kVerb = "kv.add";
  Listed tensor;
};

// Directory to servers and clients.
struct Drop {
  static constexpr std::string_view kVerb = "kv.drop";
  TensorId tensor = 0;
};

// The directory leads to a new generation with the four that follow, and each waits for every answer to the
// last.

// Stop serving, and answer with Holdings.
struct Fence {
  static constexpr std::string_view kVerb = "kv.fence";
  std::uint64_t generation = 0;
};

struct Holdings {
  struct Tensor {
    TensorId id = 0;
    std::uint64_t step = 0;
    std::uint64_t reach = 0;
    Slots held;
  };
  Slots owned;
  std::vector<Tensor> tensors;
};

// Bring these tensors to these steps, and forget all later gradients, other tensors and other slots.
struct Settle {
  static constexpr std::string_view kVerb = "kv.settle";
  std::map<TensorId, std::uint64_t> steps;
  Slots keep;
};

struct SavedFile {
  std::uint64_t size = 0;
  std::string checksum;
};

// Take up the slots that the view gives you.
struct Fill {
  static constexpr std::string_view kVerb = "kv.fill";
  struct Loaded {
    TensorId id = 0;
    std::uint64_t step = 0;
    std::string folder;
    std::vector<SavedFile> files;
  };
  View view;
  std::uint32_t rank = 0;                     // Beyond the view's, if it only hands slots over.
  std::vector<std::string> source_addresses;  // By rank.
  Slots sources;
  std::vector<Loaded> loaded;
};

// Drop what the view does not give you, and serve. With a folder, also write all there, and then send Saved.
struct Serve {
  static constexpr std::string_view kVerb = "kv.serve";
  std::string folder;
};

struct Saved {
  static constexpr std::string_view kVerb = "kv.saved";
  std::uint64_t generation = 0;
  Status trouble;
  std::vector<SavedFile> files;  // By tensor.
};

// Server to server: send the first few of these slots. The answer has their contents and their Ledger.
struct Fetch {
  static constexpr std::string_view kVerb = "kv.fetch";
  std::uint64_t generation = 0;
  TensorId tensor = 0;
  Slots slots;
};

// For each client, the number of its last push that each of some slots has had.
struct Ledger {
  Slots slots;
  std::map<std::uint64_t, std::vector<std::uint64_t>> last_pushes;
};

// What a directory must not forget when it dies.
struct Roster {
  std::uint64_t generation = 0;          // The last that clients may have used.
  std::vector<std::uint64_t> instances;  // Its servers. What any other holds is out of date.
  std::vector<Listed> tensors;
};

// What a save holds.
struct Catalogue {
  struct Tensor {
    Spec spec;
    std::uint64_t step = 0;
    std::vector<SavedFile> files;
  };
  std::string folder;  // Within the save's.
  std::vector<Tensor> tensors;
};

template <class Body>
std::string packed(const Body& body);
// Throws if the text is not such a body.
template <class Body>
Body unpacked(std::string_view text);

// The content of a file that holds a Roster or a Catalogue. The reader throws bad_input.
template <class Body>
std::string as_file(const Body& body);
template <class Body>
Body from_file(Files& files, const std::string& path);
// Whether it says that it is a Catalogue of a version that this build writes, even if it is damaged.
bool claims_to_be_catalogue(Files& files, const std::string& path);

template <class Body>
void send(Network& network, PeerId peer, const Body& body, std::uint64_t id = 0,
          std::vector<ParameterSlice> portions = {}) {
  network.send(peer, message::Request{id, std::string(Body::kVerb), packed(body), std::move(portions)});
}

// A request that is still to be answered.
struct Asker {
  PeerId peer = 0;
  std::uint64_t id = 0;

  bool operator==(const Asker&) const = default;
  // An id of 0 stands for all the peer's requests.
  bool covers(Asker other) const { return peer == other.peer && (id == 0 || id == other.id); }
};

inline void answer(Network& network, Asker asker, const Answer& body = {},
                   std::vector<ParameterSlice> portions = {}) {
  network.send(asker.peer, message::Reply{asker.id, packed(body), std::move(portions)});
}

// Calls `take` with the request's body, and returns false if that is none of these.
template <class... Bodies, class Take>
bool dispatch(const message::Request& request, const Take& take) {
  return ((request.verb == Bodies::kVerb && (take(unpacked<Bodies>(request.arguments)), true)) || ...);
}

// Whether a coordinator's daemon should pass the message to its directory.
bool is_for_directory(const Message& message);

// The second throws on a number that is no slot's.
Slots as_list(const SlotSet& slots);
SlotSet as_set(const Slots& slots);

// The first option in which they differ, such as "width = 8, not 16".
std::string difference(const Spec& held, const Spec& asked);

// JSON holds only UTF-8.
bool survives_the_wire(const std::string& text);

}  // namespace lockstep::servers
