#include "coordinator/web/access.h"

#include <arpa/inet.h>

#include "base/text.h"
#include "transport/tls/crypto.h"

namespace lockstep::web {
namespace {

// The token is the message, not the key, so that `openssl dgst` can read it from a pipe.
std::string derive_key(std::string_view token) {
  return "view-" + crypto::hex(crypto::hmac_sha256("lockstep-view", token));
}

}  // namespace

bool names_loopback(std::string_view host) {
  if (host.empty()) return true;
  if (host == "[::1]" || host.starts_with("[::1]:")) return true;  // The near end of a tunnel.
  const std::string name = lower(host.substr(0, host.find(':')));
  in_addr address{};
  return name == "localhost" ||
         (inet_pton(AF_INET, name.c_str(), &address) == 1 && ntohl(address.s_addr) >> 24U == IN_LOOPBACKNET);
}

std::string_view bearer_token(std::string_view authorization) {
  constexpr std::string_view kScheme = "bearer ";
  return lower(authorization.substr(0, kScheme.size())) == kScheme
             ? trim(authorization.substr(kScheme.size()))
             : "";
}

std::string view_key(const tls::Token& token) { return derive_key(token.text()); }

ViewAccess::ViewAccess(const tls::Token& token, bool listens_on_loopback)
    : key_(view_key(token)), listens_on_loopback_(listens_on_loopback) {}

bool ViewAccess::allows(std::string_view host, std::string_view authorization) const {
  if (listens_on_loopback_ && names_loopback(host)) return true;
  const std::string_view offered = bearer_token(authorization);
  return crypto::equal(offered, key_) || crypto::equal(derive_key(offered), key_);
}

}  // namespace lockstep::web
