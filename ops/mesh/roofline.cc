#include "ops/mesh/roofline.h"

#include "ops/compiler/cost.h"
#include "ops/mesh/collectives.h"

namespace lockstep::sharding {
namespace {

// A left side that is pinned on the chip keeps the result there too.
std::uint64_t elements_moved(const ir::Multiplication& product, mesh::Pinned pinned) {
  using enum mesh::Pinned;
  const std::uint64_t left =
      pinned == kLeft || pinned == kBoth ? 0 : product.rows * (product.depth + product.columns);
  const std::uint64_t right = pinned == kRight || pinned == kBoth ? 0 : product.depth * product.columns;
  return product.batch * (left + right);
}

}  // namespace

mesh::Roofline price(const Grid& grid, const ir::Graph& graph, mesh::Pinned pinned, bool as_backward) {
  const auto element_bytes = [&](ir::ValueId id) {
    const ir::ElementType element = graph.type(id).element;
    return ir::element_bytes(as_backward && element != ir::ElementType::kInteger ? ir::ElementType::kBFloat16
                                                                                 : element);
  };
  mesh::Roofline total{.peak_hbm_bytes = ir::peak_bytes(graph, [&](ir::ValueId id) {
                         return element_bytes(id) * graph.type(id).width();
                       })};
  for (const ir::Node& node : graph.nodes()) {
    for (const ir::Multiplication& product : node.op->multiplications()) {
      total.flops += product.flops();
      total.hbm_bytes += element_bytes(node.outputs[0]) * elements_moved(product, pinned);
    }
    const auto* collective = node.as<Collective>();
    if (collective == nullptr) continue;
    const cost::Traffic link =
        collective->price(graph.type(node.inputs[0]).width(), element_bytes(node.inputs[0]));
    for (const size_t axis : collective->axes()) {
      mesh::Roofline::Link& sum = total.links[grid.axes()[axis].name];
      sum.bytes += link.bytes;
      sum.hops += link.hops;
    }
  }
  return total;
}

}  // namespace lockstep::sharding
