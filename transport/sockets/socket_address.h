#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/storage/descriptor.h"

namespace lockstep::sockets {

// An IP address and a port, written HOST:PORT, with an IPv6 host in brackets.
class SocketAddress {
 public:
  // Nothing if the host is a name. Throws if the text is not HOST:PORT.
  static std::optional<SocketAddress> parse(const std::string& text);
  // These two also look names up, which may block. IPv4 comes first.
  static SocketAddress resolve(const std::string& text);
  // All that are worth dialling, in order. The machine's own name stands for each of its addresses.
  static std::vector<SocketAddress> resolve_all(const std::string& text);

  // The two ends of a socket. Throws if it has no such end.
  static SocketAddress local_end(int socket);
  static SocketAddress remote_end(int socket);

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  socklen_t size() const;
  int family() const { return storage_.ss_family; }
  bool is_loopback() const;
  // Whether it stands for every interface.
  bool is_wildcard() const;
  std::string host() const;
  std::uint16_t port() const;
  std::string text() const;

  // Itself, unless it is a wildcard: then the same port on the first interface that leads outside.
  SocketAddress dialable() const;
  // The name of the interface that has this address; empty if none has.
  std::string interface() const;

  // A listening socket that does not block. If it is not open, errno says why.
  storage::Descriptor listen() const;

 private:
  struct Interface;

  explicit SocketAddress(const sockaddr& address);

  static SocketAddress end_of(int socket, int (*ask)(int, sockaddr*, socklen_t*), const char* what);
  static std::vector<SocketAddress> look_up(const std::string& text, bool names_too);
  static std::vector<Interface> interfaces(std::uint16_t port);

  sockaddr_storage storage_{};
};

// HOST:PORT. An IPv6 host may come with its brackets or without.
std::string join_address(const std::string& host, std::uint16_t port);

// Whether HOST:PORT has a name that means this machine as others know it, and yet resolves to loopback, as a
// Debian machine's own name does. It may block.
bool is_own_name(const std::string& text);

}  // namespace lockstep::sockets
