#pragma once

#include <string>

#include "api/evaluation/scores.h"
#include "base/json.h"

namespace lockstep::evaluation {

Json as_json(const Metrics& metrics);
std::string as_text(const Metrics& metrics);
// Of what Metrics::by_name() gave.
std::string as_text(const std::vector<std::pair<std::string, double>>& metrics);

}  // namespace lockstep::evaluation
