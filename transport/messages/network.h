#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "actors/actor.h"
#include "transport/messages/messages.h"

namespace lockstep {

// One connection. Ids start at 1 and are never reused.
using PeerId = std::uint64_t;

struct Received {
  PeerId peer = 0;
  Message message;
};

// The ends of a connection that dialling again cannot mend.
enum class Refusal : std::uint8_t { kAnotherToken, kAnotherVersion };

// The last word of a peer that was dialled, or that had proved its token.
struct Disconnected {
  PeerId peer = 0;
  std::string cause;  // For people.
  std::optional<Refusal> refusal;
};

inline constexpr const char* kConnectionLost = "the connection was lost";

using NetworkEvent = std::variant<Received, Disconnected>;

// Ordered, reliable connections between peers that hold the same token. Call it from the actors' thread;
// no call blocks.
class Network {
 public:
  virtual ~Network() = default;

  // Call it once, before anything else.
  virtual void deliver_to(Address<NetworkEvent> receiver) = 0;
  // Takes HOST:PORT, where port 0 means any, and returns the address that others can dial.
  virtual std::string listen(const std::string& address) = 0;
  // What is sent before the handshake ends waits for it. Failure comes as Disconnected.
  virtual PeerId connect(const std::string& address) = 0;
  // The arrays must be in host memory, and stay unchanged until the peer has them.
  // A message to a peer that is gone is dropped.
  virtual void send(PeerId peer, Message message) = 0;
  // What was sent still goes out if it can. No Disconnected follows on this side.
  virtual void close(PeerId peer) = 0;
};

}  // namespace lockstep
