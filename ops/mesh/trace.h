#pragma once

#include <map>
#include <memory>
#include <utility>

#include "ops/mesh/collectives.h"

namespace lockstep::sharding {

// The graph of what one device does with its shards, while a map's body adds to it.
class Trace {
 public:
  explicit Trace(Grid grid) : grid_(std::make_shared<Grid>(std::move(grid))) {}

  const Grid& grid() const { return *grid_; }
  ir::Graph& graph() { return graph_; }
  Peers peers(AxisList axes) const { return {grid_, std::move(axes)}; }

  // Once its body has returned, the user may add no more.
  bool is_closed() const { return closed_; }
  void close() { closed_ = true; }

  // x, varying along these axes too. Each such value is made once, so that its gradient crosses the devices
  // once.
  ir::Value varying(ir::Value x, AxisSet axes);
  // The operands of one op, which must be of one type and vary alike.
  ir::Values alike(const char* operation, ir::Values operands);
  // The gradients of `wanted`, with zeros for those that the results do not depend on.
  ir::Values gradients(const ir::Values& results, const ir::Values& result_gradients,
                       const ir::Values& wanted);

  // The part of the graph that these results need. What they read from before node `first` becomes its
  // inputs.
  ir::Graph extract(const ir::Values& results, size_t first) const;

 private:
  std::shared_ptr<const Grid> grid_;
  ir::Graph graph_;
  std::map<std::pair<ir::ValueId, AxisSet>, ir::Value> varied_;
  bool closed_ = false;
};

// Throws a mistake unless the values are this trace's, and it is open.
ir::Values unwrapped(Trace& trace, const mesh::Values& values);
mesh::Values wrapped(const std::shared_ptr<Trace>& trace, const ir::Values& values);

ir::ElementType element_of(mesh::Type type);

}  // namespace lockstep::sharding
