#pragma once

#include <array>
#include <string>
#include <string_view>

// The few primitives that Lockstep takes from OpenSSL outside TLS. Each starts OpenSSL first.
namespace lockstep::crypto {

using Digest = std::array<unsigned char, 32>;

Digest random();
Digest sha256(std::string_view message);
Digest hmac_sha256(std::string_view key, std::string_view message);
// Takes a time that does not depend on where they differ. The length of a secret is no secret.
bool equal(std::string_view left, std::string_view right);

std::string hex(const Digest& digest);
std::string base64(const Digest& digest);

}  // namespace lockstep::crypto
