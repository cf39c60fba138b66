#pragma once

#include <string>

#include "base/json.h"

namespace lockstep::web {

// The overview in Prometheus's text format. Only running jobs and connected workers have series of their own,
// so their number follows the size of the cluster and not its history. What is unknown is left out.
std::string prometheus_text(const Json& overview);

}  // namespace lockstep::web
