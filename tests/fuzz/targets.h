#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "transport/messages/messages.h"

namespace lockstep::fuzz {

// Code that is fed bytes from outside. A run may refuse its input, but must not crash, hang or throw.
struct Target {
  std::string name;
  // Whether the input got past the first checks: it was decoded, parsed or delivered.
  bool (*run)(std::string_view input);
  std::vector<std::string> (*seeds)();
};

Target message_target();
Target control_target();
Target job_target();
Target request_target();
Target cluster_target();

inline std::vector<Target> all_targets() {
  return {message_target(), control_target(), job_target(), request_target(), cluster_target()};
}

// The last of each kind that a simulated job sends.
std::vector<Message> real_messages();

// Not an Error, which is how input is refused.
inline void demand(bool holds, const std::string& promise) {
  if (!holds) throw std::logic_error("broken: " + promise);
}

}  // namespace lockstep::fuzz
