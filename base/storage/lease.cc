#include "base/storage/lease.h"

#include <fmt/format.h>

#include <random>

#include "base/log.h"
#include "base/storage/buckets.h"

namespace lockstep::storage {
namespace {

constexpr std::chrono::seconds kRenewEvery{2};
constexpr std::chrono::seconds kTerm = 4 * kRenewEvery;

}  // namespace

std::unique_ptr<Lease> Lease::take(const std::string& path, std::chrono::milliseconds patience) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point began = Clock::now();
  std::optional<std::string> seen = bucket_files().head_of(path);
  for (Clock::time_point changed = began; seen && Clock::now() - changed < kTerm;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(250));
    const std::optional<std::string> before = std::exchange(seen, bucket_files().head_of(path));
    if (!seen || seen == before) continue;
    changed = Clock::now();
    if (changed - began >= patience) return nullptr;
  }
  auto lease = std::make_unique<Lease>(path);
  return lease->names_this_holder() ? std::move(lease) : nullptr;
}

Lease::Lease(std::string path) : path_(std::move(path)) {
  std::random_device entropy;
  holder_ = fmt::format("{:08x}{:08x}", entropy(), entropy());
  write();
  renewer_.emplace([this, is_first = true]() mutable {
    if (!std::exchange(is_first, false)) renew();
    return kRenewEvery;
  });
}

Lease::~Lease() {
  renewer_.reset();
  try {
    if (is_held_ && names_this_holder()) bucket_files().remove(path_);
  } catch (const Error& error) {
    log_debug(error.what());  // It runs out by itself.
  }
}

bool Lease::names_this_holder() const {
  return bucket_files().head_of(path_).value_or("").starts_with(holder_);
}

void Lease::write() { put_object(path_, fmt::format("{} {:020}\n", holder_, ++renewals_)); }

void Lease::renew() {
  try {
    // A store that is starting up may say for a moment that it has no such object.
    is_held_ = is_held_ && bucket_files().head_of(path_).value_or(holder_).starts_with(holder_);
    if (is_held_) write();
  } catch (const Error& error) {
    log_debug(error.what());  // Nobody else can take it from a store that is down.
  }
}

}  // namespace lockstep::storage
