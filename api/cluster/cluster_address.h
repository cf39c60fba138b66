#pragma once

#include <string>

namespace lockstep::service {

struct ClusterAddress {
  std::string coordinator;
  std::string token_file;
};

}  // namespace lockstep::service
