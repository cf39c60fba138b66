#pragma once

#include <string>

namespace lockstep::cluster {

struct ClusterAddress {
  std::string coordinator;
  std::string token_file;
};

}  // namespace lockstep::cluster
