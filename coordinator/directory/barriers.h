#pragma once

#include "worker/shard_server/protocol.h"

namespace lockstep::servers {

// The clients that wait for each other, by the barrier's name.
class Barriers {
 public:
  explicit Barriers(Network& network) : network_(network) {}

  void arrive(Asker asker, const Barrier& barrier);
  void withdraw(Asker asker);
  // Tells each how many have come.
  void tick();

 private:
  struct Meeting {
    std::uint64_t count = 0;
    std::vector<Asker> arrived;
  };

  Network& network_;
  std::map<std::string, Meeting> meetings_;
};

}  // namespace lockstep::servers
