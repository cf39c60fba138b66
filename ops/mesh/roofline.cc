#include <algorithm>

#include "ops/mesh/cost.h"
#include "ops/mesh/trace.h"

namespace lockstep::sharding {
namespace {

class Pricer {
 public:
  Pricer(const Flow& flow, bool as_backward)
      : flow_(flow), as_backward_(as_backward), last_reader_(flow.nodes.size()) {
    for (NodeId id = 0; id < flow.nodes.size(); ++id) {
      for (const NodeId input : flow.nodes[id].inputs) last_reader_[input] = id;
    }
    for (const NodeId result : flow.results) last_reader_[result] = flow.nodes.size();
  }

  std::uint64_t element_bytes(const Node& node) const {
    if (node.type == mesh::Type::kInt32) return 4;
    if (as_backward_) return 2;
    if (node.type == mesh::Type::kFloat32) return 4;
    return node.type == mesh::Type::kInt8 ? 1 : 2;
  }
  std::uint64_t bytes(NodeId id) const {
    return element_bytes(flow_.nodes[id]) * count_of(flow_.nodes[id].shape);
  }

  cost::Product product(const Node& node) const {
    const ProductLetters roles(node.letters);
    const auto extent = [&](const std::string& some, size_t side) {
      return ProductLetters::extent(some, node.letters[side], flow_.nodes[node.inputs[side]].shape);
    };
    return {extent(roles.batch, 0), extent(roles.rows, 0), extent(roles.depth, 0), extent(roles.columns, 1)};
  }

  // For a collective.
  cost::Link link(const Grid& grid, const Node& node) const {
    std::vector<size_t> sizes(node.axes.size());
    std::ranges::transform(node.axes, sizes.begin(), [&](size_t axis) { return grid.axes()[axis].size; });
    const std::uint64_t operand = bytes(node.inputs[0]);
    if (node.kind == Kind::kAllGather) return cost::all_gather(operand, sizes);
    if (node.kind == Kind::kReduceScatter) return cost::reduce_scatter(operand, sizes);
    if (node.kind == Kind::kAllToAll) return cost::all_to_all(operand, sizes);
    if (node.kind == Kind::kPermute) return cost::permute(operand, sizes, node.pairs);
    return node.op == kernel::Operator::kAdd ? cost::all_sum(operand, sizes)
                                             : cost::all_extreme(element_bytes(node), sizes);
  }

  // Of a body by itself. A block within it counts as one operation, and as a body of its own.
  std::uint64_t peak(NodeId begin, NodeId end, const NodeIds& kept) {
    std::map<NodeId, NodeId> last_here;
    for (NodeId id = begin; id < end; ++id) {
      for (const NodeId input : flow_.nodes[id].inputs) last_here[input] = id;
      if (last_reader_[id] >= end) last_here[id] = end;
    }
    for (const NodeId id : kept) last_here[id] = end;
    std::uint64_t live = 0;
    std::vector<std::uint64_t> freed(end - begin);
    for (const auto& [id, last] : last_here) {
      if (id < begin) live += bytes(id);
      if (last < end && (id < begin || last_reader_[id] < end)) freed[last - begin] += bytes(id);
    }

    std::uint64_t most = live;
    for (NodeId id = begin; id < end;) {
      NodeId stop = id + 1;
      if (next_block_ < flow_.blocks.size() && flow_.blocks[next_block_].begin == id) {
        stop = flow_.blocks[next_block_++].end;
        most = std::max(most, peak(id, stop, {}));
      }
      for (; id < stop; ++id) live = live + bytes(id) - freed[id - begin];
      most = std::max(most, live);
    }
    return most;
  }

 private:
  const Flow& flow_;
  bool as_backward_;
  NodeIds last_reader_;
  size_t next_block_ = 0;
};

}  // namespace

mesh::Roofline price(const Grid& grid, const Flow& flow, mesh::Pinned pinned, bool as_backward) {
  using enum mesh::Pinned;
  Pricer pricer(flow, as_backward);
  mesh::Roofline total{.peak_hbm_bytes = pricer.peak(flow.inputs, flow.nodes.size(), flow.results)};
  for (const Node& node : flow.nodes) {
    if (node.kind == Kind::kProduct) {
      const cost::Product product = pricer.product(node);
      total.flops += product.flops();
      total.hbm_bytes += product.memory_bytes(pricer.element_bytes(node), pinned == kLeft || pinned == kBoth,
                                              pinned == kRight || pinned == kBoth);
    }
    if (node.axes.empty()) continue;
    const cost::Link link = pricer.link(grid, node);
    for (const size_t axis : node.axes) {
      mesh::Roofline::Link& sum = total.links[grid.axes()[axis].name];
      sum.bytes += link.bytes;
      sum.hops += link.hops;
    }
  }
  return total;
}

}  // namespace lockstep::sharding
