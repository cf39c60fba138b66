#pragma once

#include <memory>
#include <vector>

#include "devices/task_graph.h"
#include "ops/mesh/steps.h"

namespace lockstep::sharding {

// A map's plan for one mesh and one list of layouts. Safe from any thread.
class Executable {
 public:
  Executable(Steps steps, const std::vector<Layout>& result_layouts);

  std::vector<mesh::ShardedArray> run(const std::vector<mesh::ShardedArray>& arguments) const;

 private:
  class Call;

  Steps plan_;
  std::vector<std::shared_ptr<const Layout>> result_layouts_;
  std::vector<std::uint32_t> readers_;  // By step. Being a result counts as one.
  TaskGraph order_;
  bool side_by_side_;
};

}  // namespace lockstep::sharding
