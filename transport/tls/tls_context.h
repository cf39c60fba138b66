#pragma once

#include <openssl/types.h>

#include <memory>
#include <string>

#include "transport/tls/crypto.h"
#include "transport/tls/token.h"

namespace lockstep::tls {

// OpenSSL, set up for TLS 1.3 alone, with a token as the pre-shared key and no certificates.
class TlsContext {
 public:
  explicit TlsContext(const Token& token);
  TlsContext(const TlsContext&) = delete;
  TlsContext& operator=(const TlsContext&) = delete;

  // The state of one connection, which the caller frees before this goes.
  SSL* new_connection() const;
  // The name of the key that a ClientHello offers; empty if there is none.
  std::string key_name_in(const std::string& hello) const;

 private:
  std::string name_;
  crypto::Digest key_;
  std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> context_;
};

}  // namespace lockstep::tls
