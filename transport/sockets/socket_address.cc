#include "transport/sockets/socket_address.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <memory>

#include "base/error.h"
#include "base/text.h"

namespace lockstep::sockets {
namespace {

struct HostAndPort {
  std::string host;
  std::uint16_t port = 0;
};

HostAndPort split_address(const std::string& text) {
  const bool bracketed = text.starts_with('[');
  const std::size_t host_end = bracketed ? text.find("]:") : text.find(':');
  if (host_end != std::string::npos && host_end > (bracketed ? 1U : 0U)) {
    HostAndPort parts{bracketed ? text.substr(1, host_end - 1) : text.substr(0, host_end)};
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(&text[host_end + (bracketed ? 2 : 1)], end, parts.port);
    if (error == std::errc() && stop == end) return parts;
  }
  throw bad_input({}, fmt::format("{} is not an address", quoted_text(text)),
                  "write HOST:PORT, such as head:7700, 127.0.0.1:7700 or [::1]:7700");
}

const sockaddr_in& as_v4(const sockaddr& address) { return reinterpret_cast<const sockaddr_in&>(address); }
const sockaddr_in6& as_v6(const sockaddr& address) { return reinterpret_cast<const sockaddr_in6&>(address); }

}  // namespace

struct SocketAddress::Interface {
  std::string name;
  SocketAddress address;
};

// A socket that takes both families shows an IPv4 caller as ::ffff:a.b.c.d.
SocketAddress::SocketAddress(const sockaddr& address) {
  if (address.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&as_v6(address).sin6_addr)) {
    const sockaddr_in plain{AF_INET, as_v6(address).sin6_port, {as_v6(address).sin6_addr.s6_addr32[3]}};
    std::memcpy(&storage_, &plain, sizeof plain);
  } else {
    storage_.ss_family = address.sa_family;
    std::memcpy(&storage_, &address, size());
  }
}

std::vector<SocketAddress> SocketAddress::look_up(const std::string& text, bool names_too) {
  const auto [host, port] = split_address(text);
  const addrinfo hints{.ai_flags = names_too ? 0 : AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int status = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &first)) {
    if (!names_too) return {};
    throw bad_input({}, fmt::format("cannot find the host {}: {}", quoted_text(host), gai_strerror(status)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<SocketAddress> found;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next)
    found.push_back(SocketAddress(*entry->ai_addr));
  std::ranges::stable_sort(found, {}, &SocketAddress::family);
  return found;
}

// Those that are up, with IPv4 first. A link-local address means nothing without its interface.
std::vector<SocketAddress::Interface> SocketAddress::interfaces(std::uint16_t port) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw os_failure("list", "the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::vector<Interface> found;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
      const sockaddr* address = entry->ifa_addr;
      if (address == nullptr || address->sa_family != family || (entry->ifa_flags & IFF_RUNNING) == 0)
        continue;
      if (family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&as_v6(*address).sin6_addr)) continue;
      found.push_back({entry->ifa_name, resolve(join_address(SocketAddress(*address).host(), port))});
    }
  }
  return found;
}

std::optional<SocketAddress> SocketAddress::parse(const std::string& text) {
  const std::vector<SocketAddress> found = look_up(text, /*names_too=*/false);
  return found.empty() ? std::nullopt : std::optional(found.front());
}

SocketAddress SocketAddress::resolve(const std::string& text) {
  return look_up(text, /*names_too=*/true).front();
}

std::vector<SocketAddress> SocketAddress::resolve_all(const std::string& text) {
  std::vector<SocketAddress> found = look_up(text, /*names_too=*/true);
  if (found.front().is_loopback() && is_own_name(text)) {
    for (const Interface& each : interfaces(found.front().port())) found.push_back(each.address);
  }
  return found;
}

SocketAddress SocketAddress::end_of(int socket, int (*ask)(int, sockaddr*, socklen_t*), const char* what) {
  sockaddr_storage end{};
  socklen_t size = sizeof end;
  if (ask(socket, reinterpret_cast<sockaddr*>(&end), &size) != 0) throw os_failure("find", what);
  return SocketAddress(reinterpret_cast<const sockaddr&>(end));
}

SocketAddress SocketAddress::local_end(int socket) {
  return end_of(socket, getsockname, "a socket's address");
}

SocketAddress SocketAddress::remote_end(int socket) {
  return end_of(socket, getpeername, "a caller's address");
}

socklen_t SocketAddress::size() const {
  return family() == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
}

bool SocketAddress::is_loopback() const {
  return family() == AF_INET ? ntohl(as_v4(*get()).sin_addr.s_addr) >> 24U == IN_LOOPBACKNET
                             : IN6_IS_ADDR_LOOPBACK(&as_v6(*get()).sin6_addr);
}

bool SocketAddress::is_wildcard() const {
  return family() == AF_INET ? as_v4(*get()).sin_addr.s_addr == htonl(INADDR_ANY)
                             : IN6_IS_ADDR_UNSPECIFIED(&as_v6(*get()).sin6_addr);
}

std::string SocketAddress::host() const {
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(get(), size(), host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return host.data();
}

std::uint16_t SocketAddress::port() const {
  return ntohs(family() == AF_INET ? as_v4(*get()).sin_port : as_v6(*get()).sin6_port);
}

std::string SocketAddress::text() const { return join_address(host(), port()); }

SocketAddress SocketAddress::dialable() const {
  if (!is_wildcard()) return *this;
  const std::vector<Interface> all = interfaces(port());
  // The IPv6 wildcard takes IPv4 callers too, so it can do with either family.
  for (const int wanted : {family(), AF_INET}) {
    for (const Interface& each : all) {
      if (each.address.family() == wanted && !each.address.is_loopback()) return each.address;
    }
  }
  return resolve(join_address(family() == AF_INET ? "127.0.0.1" : "::1", port()));
}

std::string SocketAddress::interface() const {
  for (const Interface& each : interfaces(port())) {
    if (each.address.host() == host() || (is_loopback() && each.address.is_loopback())) return each.name;
  }
  return "";
}

storage::Descriptor SocketAddress::listen() const {
  storage::Descriptor socket(::socket(family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int on = 1;
  const int off = 0;
  setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (family() == AF_INET6) setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  const bool listens =
      socket.is_open() && bind(socket.get(), get(), size()) == 0 && ::listen(socket.get(), SOMAXCONN) == 0;
  return listens ? std::move(socket) : storage::Descriptor();
}

std::string join_address(const std::string& host, std::uint16_t port) {
  const bool needs_brackets = host.find(':') != std::string::npos && !host.starts_with('[');
  return needs_brackets ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

bool is_own_name(const std::string& text) {
  const std::string host = lower(split_address(text).host);
  const bool means_loopback = host.find("localhost") != std::string::npos || host.ends_with("loopback");
  return !means_loopback && !SocketAddress::parse(text) && SocketAddress::resolve(text).is_loopback();
}

}  // namespace lockstep::sockets
