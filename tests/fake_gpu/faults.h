#pragma once

#include <cstdlib>
#include <string_view>

namespace lockstep::testing {

// The environment's FAKE_GPU says what is wrong with the machine, so that child processes agree.
inline bool has_fault(std::string_view name) {
  const char* fault = std::getenv("FAKE_GPU");
  return fault != nullptr && name == fault;
}

// Whether this process was started with that argument.
bool has_argument(std::string_view wanted);

}  // namespace lockstep::testing
