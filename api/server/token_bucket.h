#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

namespace lockstep::server {

// A limit on the rate of requests. It lets a second's worth come at once.
class TokenBucket {
 public:
  using Clock = std::chrono::steady_clock;

  explicit TokenBucket(double rate) : rate_(rate), level_(rate) {}

  bool take(Clock::time_point now) {
    level_ = std::min(
        rate_, level_ + rate_ * std::chrono::duration<double>(now - std::exchange(filled_at_, now)).count());
    if (level_ < 1) return false;
    level_ -= 1;
    return true;
  }

 private:
  double rate_;
  double level_;
  Clock::time_point filled_at_ = Clock::now();
};

}  // namespace lockstep::server
