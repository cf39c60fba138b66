#include "api/cluster/addresses.h"

#include <algorithm>

#include "base/error.h"
#include "transport/sockets/listener.h"

namespace lockstep::cluster {
namespace {

// Connecting a datagram socket sends nothing, but makes the system choose a route.
sockets::SocketAddress source_towards(const std::string& target) {
  for (const sockets::SocketAddress& address : sockets::SocketAddress::resolve_all(target)) {
    const storage::Descriptor probe(socket(address.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (probe.is_open() && connect(probe.get(), address.get(), address.size()) == 0)
      return sockets::SocketAddress::local_end(probe.get());
  }
  throw os_failure("find a route to", target);
}

sockets::SocketAddress every_interface(std::uint16_t port) {
  const sockets::SocketAddress only_ipv4 =
      sockets::SocketAddress::resolve(sockets::join_address("0.0.0.0", port));
  return only_ipv4.dialable().is_loopback() && sockets::SocketAddress::resolve("[::]:0").listen().is_open()
             ? sockets::SocketAddress::resolve(sockets::join_address("::", port))
             : only_ipv4;
}

}  // namespace

sockets::SocketAddress listening_address(const std::string& asked) {
  const sockets::SocketAddress address = sockets::SocketAddress::resolve(asked);
  return sockets::is_own_name(asked) ? every_interface(address.port()) : address;
}

void check_port(const PeerPort& flags) {
  const auto& [listen, host] = flags;
  if (std::ranges::count(host, ':') == 1 || host.find("]:") != std::string::npos)
    throw bad_input({"--advertise " + host}, "it takes a host, with no port");
  if (!listen.empty()) {
    sockets::open_port(listening_address(listen));
  } else if (!host.empty() &&
             !sockets::SocketAddress::resolve(sockets::join_address(host, 0)).listen().is_open()) {
    throw bad_input({"--advertise " + host}, "it is not an address of this machine",
                    "`ip address` lists them");
  }
}

PeerPort choose_port(const PeerPort& flags, const std::string& coordinator, const std::string& outside_host) {
  const auto by_route = [&] {
    const sockets::SocketAddress source = source_towards(coordinator);
    return source.is_loopback() && !outside_host.empty()
               ? source_towards(sockets::join_address(outside_host, 1))
               : source;
  };
  if (flags.listen.empty()) {
    const std::string listen =
        sockets::join_address(flags.advertise.empty() ? by_route().host() : flags.advertise, 0);
    return {listening_address(listen).text(), sockets::is_own_name(listen) ? flags.advertise : ""};
  }
  const sockets::SocketAddress address = listening_address(flags.listen);
  if (!flags.advertise.empty() || !address.is_wildcard()) return {address.text(), flags.advertise};
  const sockets::SocketAddress source = by_route();
  const bool is_listened_on = address.family() == AF_INET6 || source.family() == AF_INET;
  return {address.text(), is_listened_on ? source.host() : ""};
}

std::string outside_host_by_name(const std::string& coordinator) {
  return sockets::is_own_name(coordinator) ? every_interface(0).dialable().host() : "";
}

}  // namespace lockstep::cluster
