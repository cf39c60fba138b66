#pragma once

#include <string>

namespace lockstep {

// Whether a worker's processor is the one that a job has run on. A job that has not run has recorded none,
// and one stored by 0.1.0 has only the first part of a GPU's: its model.
inline bool matches_processor(const std::string& offered, const std::string& recorded) {
  return recorded.empty() || offered == recorded || offered.starts_with(recorded + ", ");
}

}  // namespace lockstep
