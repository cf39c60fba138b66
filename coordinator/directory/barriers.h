#pragma once

#include <map>

#include "worker/shard_server/requests.h"

namespace lockstep::servers {

// The clients that wait for each other, by the barrier's name.
class Barriers {
 public:
  explicit Barriers(Network& network) : network_(network) {}

  void arrive(Caller caller, const Barrier& barrier);
  void withdraw(Caller caller);
  // Tells each how many have come.
  void tick();

 private:
  struct Meeting {
    std::uint64_t count = 0;
    std::vector<Caller> arrived;
  };

  Network& network_;
  std::map<std::string, Meeting> meetings_;
};

}  // namespace lockstep::servers
