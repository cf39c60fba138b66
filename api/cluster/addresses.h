#pragma once

#include <string>

#include "transport/sockets/socket_address.h"

// Which address a daemon listens on, and which it gives to others. These look names up, and may block.
namespace lockstep::cluster {

// Whoever listens on the machine's own name means to be reached, even where that resolves to loopback. So it
// then stands for every interface.
sockets::SocketAddress listening_address(const std::string& asked);

// The one port of a worker or a server. As its flags have it, either part may be empty.
struct PeerPort {
  std::string listen;     // HOST:PORT.
  std::string advertise;  // The host that others dial, if it is not the one that is listened on.
};

// Throws unless the flags can be followed on this machine.
void check_port(const PeerPort& flags);

// Fills in what the flags leave open, with the interface that leads to the coordinator. If that is loopback,
// peers may be elsewhere still, and reach this machine as the coordinator's `outside_host`.
PeerPort choose_port(const PeerPort& flags, const std::string& coordinator, const std::string& outside_host);

// For one that is not told the coordinator's `outside_host`: this machine's, if `coordinator` has its own
// name.
std::string outside_host_by_name(const std::string& coordinator);

}  // namespace lockstep::cluster
