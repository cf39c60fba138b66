#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "base/repeater.h"

namespace lockstep::storage {

// A lock in a bucket: an object that its holder keeps rewriting. It trusts no clock but its own. Two who take
// it in the same instant may both have it, until the next renewal shows one of them that it is lost.
class Lease {
 public:
  // Null if another keeps it for all of `patience`. One whose holder has died takes a few seconds to run out.
  static std::unique_ptr<Lease> take(const std::string& path, std::chrono::milliseconds patience);

  explicit Lease(std::string path);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  // As of the last renewal.
  bool is_held() const { return is_held_; }

 private:
  bool names_this_holder() const;
  void write();
  void renew();

  std::string path_;
  std::string holder_;
  std::uint64_t renewals_ = 0;
  std::atomic<bool> is_held_ = true;
  std::optional<Repeater> renewer_;
};

}  // namespace lockstep::storage
