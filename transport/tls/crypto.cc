#include "transport/tls/crypto.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include "base/error.h"

namespace lockstep::crypto {
namespace {

void expect_success(bool succeeded) {
  if (!succeeded) throw failure("OpenSSL does not work on this machine");
}

// A site's openssl.cnf is meant for the system's OpenSSL, and may name modules that this one lacks. And a
// client's thread may still be sending while the process exits.
void start() {
  expect_success(OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, nullptr) == 1);
}

}  // namespace

Digest random() {
  start();
  Digest digest{};
  expect_success(RAND_bytes(digest.data(), digest.size()) == 1);
  return digest;
}

Digest sha256(std::string_view message) {
  start();
  Digest digest{};
  expect_success(EVP_Digest(message.data(), message.size(), digest.data(), nullptr, EVP_sha256(), nullptr) ==
                 1);
  return digest;
}

Digest hmac_sha256(std::string_view key, std::string_view message) {
  start();
  Digest digest{};
  expect_success(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
                      reinterpret_cast<const unsigned char*>(message.data()), message.size(), digest.data(),
                      nullptr) != nullptr);
  return digest;
}

bool equal(std::string_view left, std::string_view right) {
  return left.size() == right.size() && CRYPTO_memcmp(left.data(), right.data(), left.size()) == 0;
}

std::string hex(const Digest& digest) { return fmt::format("{:02x}", fmt::join(digest, "")); }

std::string base64(const Digest& digest) {
  std::array<unsigned char, 2 * sizeof(Digest)> text{};
  EVP_EncodeBlock(text.data(), digest.data(), sizeof(Digest));
  return reinterpret_cast<const char*>(text.data());
}

}  // namespace lockstep::crypto
