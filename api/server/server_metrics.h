#pragma once

#include <array>
#include <chrono>
#include <map>
#include <mutex>
#include <span>
#include <string>

#include "api/server/live_model.h"

namespace lockstep::server {

// Safe from any thread.
class ServerMetrics {
 public:
  void add_refusal(unsigned status);
  void add_answer(std::size_t rows, std::span<const evaluation::UnseenIds::Count> ids,
                  std::chrono::duration<double> took);

  std::string text(const std::string& name, const LiveModel::Status& model) const;

 private:
  static constexpr std::array kBounds{0.0001, 0.00025, 0.0005, 0.001, 0.002, 0.005,
                                      0.01,   0.025,   0.1,    0.5,   2.5};

  struct Tally {
    std::uint64_t ids = 0;
    std::uint64_t unseen = 0;
  };
  struct Column {
    Tally all;
    // What `all` was when each of the last two windows began.
    Tally at_last_window;
    Tally at_window;
  };

  mutable std::mutex mutex_;
  std::map<unsigned, std::uint64_t> by_status_;
  std::uint64_t rows_ = 0;
  std::array<std::uint64_t, kBounds.size() + 1> by_time_{};
  double seconds_ = 0;
  std::map<std::string, Column, std::less<>> columns_;
};

}  // namespace lockstep::server
