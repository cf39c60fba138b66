#pragma once

#include <cstdint>
#include <variant>

#include "transport/messages/codec.h"
#include "transport/ucx/medium.h"
#include "transport/ucx/ucx_link.h"

// What the two ends say about their connection; `Control` in protocol.capnp is its form on the wire.
namespace lockstep::control {

// First, from each end.
struct Greeting {
  std::uint32_t version = kProtocolVersion;
  Media media;
};
// From the dialler, and then from the listener in answer.
using Offer = UcxLink::Offer;
// UCX will not serve this connection.
struct Declined {};
// The other end's probe has come over UCX.
struct Heard {};
// The sender's further parts go over UCX.
struct Switched {};

using Control = std::variant<Greeting, Offer, Declined, Heard, Switched>;

Bytes encode(const Control& control);
// Throws on anything malformed.
Control decode(const Bytes& frame);

}  // namespace lockstep::control
