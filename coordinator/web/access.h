#pragma once

#include <string>
#include <string_view>

#include "transport/tls/token.h"

namespace lockstep::web {

// Of a request's Host header. A web site can point its own name at 127.0.0.1, but the browser then sends that
// name.
bool names_loopback(std::string_view host);
// From an Authorization header. Empty if it is of another scheme.
std::string_view bearer_token(std::string_view authorization);

// A password for the status server alone. The token cannot be recovered from it, so it can travel over plain
// HTTP in the token's place. page/view_key.js computes the same.
std::string view_key(const tls::Token& token);

// Decides who may see the cluster over HTTP.
class ViewAccess {
 public:
  ViewAccess(const tls::Token& token, bool listens_on_loopback);

  // Takes the values of a request's Host and Authorization headers.
  bool allows(std::string_view host, std::string_view authorization) const;

 private:
  std::string key_;
  bool listens_on_loopback_;
};

}  // namespace lockstep::web
