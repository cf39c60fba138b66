#include <algorithm>
#include <numeric>

#include "ops/mesh/trace.h"

namespace lockstep::sharding {
namespace {

class BackwardPass {
 public:
  BackwardPass(Trace& trace, const NodeIds& wanted)
      : trace_(trace), end_(trace.size()), learns_(end_), saved_(end_), gradients_(end_, kNoGradient) {
    std::iota(saved_.begin(), saved_.end(), 0);
    for (const NodeId id : wanted) learns_[id] = true;
    for (NodeId id = 0; id < end_; ++id) {
      for (const NodeId input : trace[id].inputs) learns_[id] = learns_[id] || learns_[input];
    }
  }

  void add(NodeId id, NodeId gradient) {
    gradients_[id] =
        gradients_[id] == kNoGradient ? gradient : trace_.combine(kAdd, gradients_[id], gradient);
  }

  void run() {
    std::multimap<NodeId, NodeId> begins;  // Of the blocks, by their ends, the outer first.
    for (const Block& block : trace_.blocks()) begins.emplace(block.end, block.begin);
    std::vector<std::pair<NodeId, size_t>> open;  // A block's beginning, and its backward block.
    for (NodeId id = end_; id-- > 0;) {
      for (auto [block, last] = begins.equal_range(id + 1); block != last; ++block) {
        if (!has_gradients(block->second, id + 1)) continue;
        open.emplace_back(block->second, trace_.open_block());
        recompute(block->second, id + 1);
      }
      if (gradients_[id] != kNoGradient && has_learning_input(id)) step(id, gradients_[id]);
      for (; !open.empty() && open.back().first == id; open.pop_back())
        trace_.close_block(open.back().second);
    }
  }

  NodeId gradient_of(NodeId id) {
    return gradients_[id] != kNoGradient ? gradients_[id] : trace_.fill(id, trace_[id].shape, 0);
  }

 private:
  using enum kernel::Operator;
  static constexpr NodeId kNoGradient = SIZE_MAX;

  bool has_gradients(NodeId begin, NodeId end) const {
    return std::any_of(gradients_.data() + begin, gradients_.data() + end,
                       [](NodeId id) { return id != kNoGradient; });
  }
  bool has_learning_input(NodeId id) const {
    return std::ranges::any_of(trace_[id].inputs, [&](NodeId input) { return learns_[input]; });
  }

  // All of it: what no gradient reads is dead code.
  void recompute(NodeId begin, NodeId end) {
    for (NodeId id = begin; id < end; ++id) {
      Node copy = trace_[id];
      for (NodeId& input : copy.inputs) input = saved_[input];
      saved_[id] = trace_.add(std::move(copy));
    }
  }

  // The right operand's gradient comes first.
  void step(NodeId id, NodeId gradient) {
    const Node& node = trace_[id];
    size_t end = node.kind == Kind::kConcat ? node.shape[node.dim] : 0;
    for (size_t side = node.inputs.size(); side-- > 0;) {
      const NodeId input = node.inputs[side];
      if (node.kind == Kind::kConcat) {
        const size_t length = trace_[input].shape[node.dim];
        end -= length;
        if (learns_[input]) add(input, trace_.slice(gradient, node.dim, end, end + length));
      } else if (learns_[input]) {
        add(input, input_gradient(id, side, gradient));
      }
    }
  }

  NodeId input_gradient(NodeId id, size_t side, NodeId g) {
    const Node& node = trace_[id];
    const Node& input = trace_[node.inputs[side]];
    const auto& [left, right, result] = node.letters;
    switch (node.kind) {
      case Kind::kVary:
        return trace_.all_reduce(kAdd, g, node.axes);
      case Kind::kCast:
        return trace_.cast(g, input.type);
      case Kind::kReshape:
        return trace_.reshape(g, input.shape);
      case Kind::kTranspose:
        return trace_.transpose(g, inverse(node.order));
      case Kind::kBroadcast:
        return summed_to(input.shape, g);
      case Kind::kSlice:
        return padded(node, g);
      case Kind::kMap:
        return trace_.map_backward(node.function,
                                   saved_[node.function == kernel::Function::kGelu ? node.inputs[0] : id], g);
      case Kind::kCombine:
        return combine_gradient(id, side, g);
      case Kind::kSum:
        return trace_.broadcast(g, input.shape);
      case Kind::kProduct:
        return side == 1 ? trace_.product({left, result, right}, saved_[node.inputs[0]], g)
                         : trace_.product({result, right, left}, g, saved_[node.inputs[1]]);
      case Kind::kAllReduce:
        return node.op == kAdd ? trace_.vary(g, set_of(node.axes)) : shared_among_ties(id, g);
      case Kind::kAllGather:
        return trace_.reduce_scatter(g, node.axes, node.dim);
      case Kind::kReduceScatter:
        return trace_.all_gather(g, node.axes, node.dim);
      case Kind::kAllToAll:
        return trace_.all_to_all(g, node.axes, node.second, node.dim);
      case Kind::kPermute:
        return trace_.permute(g, node.axes, reversed(node.pairs));
      default:
        throw mistake("gradients: the gradient of an activation has no gradient of its own");
    }
  }

  NodeId combine_gradient(NodeId id, size_t side, NodeId g) {
    const Node& node = trace_[id];
    if (node.op == kAdd) return g;
    if (node.op == kSubtract) return side == 0 ? g : trace_.combine_with(kMultiply, g, -1);
    if (node.op == kEqual) return trace_.fill(g, node.shape, 0);
    if (node.inputs.size() == 1) return trace_.combine_with(node.op, g, node.constant);
    if (node.op == kMultiply) return trace_.combine(kMultiply, g, saved_[node.inputs[1 - side]]);
    if (node.op == kDivide) {
      const NodeId quotient = trace_.combine(kDivide, g, saved_[node.inputs[1]]);
      return side == 0 ? quotient
                       : trace_.combine_with(kMultiply, trace_.combine(kMultiply, quotient, saved_[id]), -1);
    }
    // The left side wins a tie.
    const NodeId won =
        trace_.combine(kMultiply, g, trace_.combine(kEqual, saved_[node.inputs[0]], saved_[id]));
    return side == 0 ? won : trace_.combine(kSubtract, g, won);
  }

  NodeId shared_among_ties(NodeId id, NodeId g) {
    const Node& node = trace_[id];
    const NodeId won = trace_.combine(kEqual, saved_[node.inputs[0]], saved_[id]);
    return trace_.combine(kMultiply, won,
                          trace_.combine(kDivide, g, trace_.all_reduce(kAdd, won, node.axes)));
  }

  NodeId summed_to(const Shape& shape, NodeId g) {
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      if (shape[dim] == 1) g = trace_.sum(g, dim);
    }
    return g;
  }

  NodeId padded(const Node& slice, NodeId g) {
    NodeIds parts;
    const auto pad = [&](size_t length) {
      Shape shape = slice.shape;
      shape[slice.dim] = length;
      if (length > 0) parts.push_back(trace_.fill(g, shape, 0));
    };
    pad(slice.second);
    parts.push_back(g);
    pad(trace_[slice.inputs[0]].shape[slice.dim] - slice.second - slice.shape[slice.dim]);
    return trace_.concat(parts, slice.dim);
  }

  static std::vector<size_t> inverse(const std::vector<size_t>& order) {
    std::vector<size_t> back(order.size());
    for (size_t dim = 0; dim < order.size(); ++dim) back[order[dim]] = dim;
    return back;
  }

  static RankPairs reversed(RankPairs pairs) {
    for (auto& [source, target] : pairs) std::swap(source, target);
    return pairs;
  }

  Trace& trace_;
  NodeId end_;
  std::vector<bool> learns_;  // Whether a node depends on one that is wanted.
  NodeIds saved_;             // What the backward pass reads for a node: itself, or its latest copy.
  NodeIds gradients_;
};

}  // namespace

NodeIds differentiate(Trace& trace, const NodeIds& results, const NodeIds& result_gradients,
                      const NodeIds& wanted) {
  BackwardPass pass(trace, wanted);
  for (size_t i = 0; i < results.size(); ++i) pass.add(results[i], result_gradients[i]);
  pass.run();
  NodeIds gradients(wanted.size());
  std::ranges::transform(wanted, gradients.begin(), [&](NodeId id) { return pass.gradient_of(id); });
  return gradients;
}

}  // namespace lockstep::sharding
