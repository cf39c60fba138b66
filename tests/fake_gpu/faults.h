#pragma once

#include <cstdlib>
#include <string_view>

namespace lockstep::testing {

// The environment's FAKE_GPU says what is wrong with the machine, so that child processes agree.
inline bool has_fault(std::string_view name) {
  const char* fault = std::getenv("FAKE_GPU");
  return fault != nullptr && name == fault;
}

// Lies in the stand-in for cuBLASLt. It is set if the library's sums are to be slightly wrong.
extern bool multiplies_wrongly;

}  // namespace lockstep::testing
