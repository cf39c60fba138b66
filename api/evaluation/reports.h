#pragma once

#include <string>

#include "base/json.h"
#include "job/evaluation/scores.h"

namespace lockstep::evaluation {

Json as_json(const Metrics& metrics);
std::string as_text(const Metrics& metrics);
// These take what Metrics::by_name() gave.
Json as_json(const std::vector<std::pair<std::string, double>>& metrics);
std::string as_text(const std::vector<std::pair<std::string, double>>& metrics);

}  // namespace lockstep::evaluation
