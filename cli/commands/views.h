#pragma once

#include <string>

#include "base/json.h"

// The coordinator's answers, for a terminal. Each ends with its line end.
namespace lockstep {

std::string jobs_as_text(const Json& jobs);
std::string nodes_as_text(const Json& nodes);
std::string job_as_text(const Json& job);

}  // namespace lockstep
