#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "ops/compiler/executor.h"
#include "ops/mesh/shards.h"

namespace lockstep::sharding {

// A map's graph, compiled for one mesh and one list of layouts. Safe from any thread.
class MappedPlan {
 public:
  // The graph's inputs are the map's arguments.
  MappedPlan(const Devices& devices, const ir::Graph& graph, size_t arguments,
             const std::vector<Layout>& result_layouts);

  std::vector<mesh::ShardedArray> run(const std::vector<mesh::ShardedArray>& arguments) const;

 private:
  struct Result {
    std::shared_ptr<const Layout> layout;
    size_t floats = 0;               // On one bank.
    std::optional<size_t> argument;  // That it is, unchanged.
  };

  void run_banks(const Devices& devices, const std::vector<ir::Frame>& frames) const;

  std::shared_ptr<const ir::Plan> plan_;
  std::vector<ir::Executable> executables_;  // By bank.
  std::vector<Result> results_;
};

}  // namespace lockstep::sharding
