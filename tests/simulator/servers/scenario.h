#pragma once

#include <string>
#include <vector>

#include "tests/simulator/dice.h"
#include "worker/shard_server/spec.h"

namespace lockstep::sim::servers {

using lockstep::servers::TensorSpec;

// What one seed's cluster is, and what its clients do with it.
struct Scenario {
  static Scenario pick(Dice& dice);
  std::string describe() const;

  std::size_t servers = 1;
  std::uint32_t replicas = 1;
  std::size_t hosts = 1;
  Duration longest_restart = std::chrono::milliseconds(2);

  std::uint32_t lanes = 1;  // Each has a client.
  std::uint64_t steps = 1;
  std::vector<TensorSpec> trained;  // The tensors with lanes.
  Duration think_time{};            // What a client adds to its work between two calls.
  unsigned saves = 0;
  unsigned loads = 0;  // Beyond those that a loss calls for.
};

// A tensor without lanes that counts pushes. Its floats come in pairs, and push k adds 1 and k to each pair.
// So a pair shows how many pushes it has had, and whether those were the first so many, once each.
TensorSpec counter_spec(const std::string& name, bool dense);
std::vector<float> counter_gradient(std::size_t floats, std::uint64_t push);

// The counting table that all clients share, and the rows of it that one of them pushes to.
inline constexpr const char* kSharedCounter = "counts";
std::vector<std::uint64_t> counter_ids(std::uint64_t client);

// The rows of a trained table that a lane reads in a step. They repeat, and may be none.
std::vector<std::uint64_t> batch_ids(std::uint64_t step, std::uint32_t lane);
// Every row that any batch may have.
std::vector<std::uint64_t> all_ids();
// It depends on what was read, so a wrong pull changes all that follows.
std::vector<float> gradient_of(std::vector<float> values, std::uint64_t step, std::uint32_t lane);

}  // namespace lockstep::sim::servers
