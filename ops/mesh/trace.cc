#include "ops/mesh/trace.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace lockstep::sharding {
namespace {

bool has_letter(const std::string& term, char letter) { return term.find(letter) != std::string::npos; }

// With ones in front.
Shape of_rank(Shape shape, size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

}  // namespace

NodeId Trace::add(Node node) {
  checked_count(node.shape);
  nodes_.push_back(std::move(node));
  return nodes_.size() - 1;
}

size_t Trace::open_block() {
  blocks_.push_back({size()});
  return blocks_.size() - 1;
}

Node Trace::node_of(Kind kind, NodeIds inputs) const {
  const Node& first = nodes_[inputs[0]];
  Node node{kind, std::move(inputs), first.shape, first.type, first.varies};
  for (const NodeId input : node.inputs) node.differs |= nodes_[input].differs;
  return node;
}

NodeIds Trace::varying_alike(const char* operation, NodeIds inputs) {
  AxisSet varies = 0;
  for (const NodeId input : inputs) {
    if (nodes_[input].type != nodes_[inputs[0]].type)
      throw mistake("{}: the operands' types differ; cast one", operation);
    varies |= nodes_[input].varies;
  }
  for (NodeId& input : inputs) input = vary(input, varies);
  return inputs;
}

void Trace::expect_dimension(const char* operation, NodeId x, size_t dim) const {
  if (dim >= nodes_[x].shape.size())
    throw mistake("{}: a shard of shape {} has no dimension {}", operation, text_of(nodes_[x].shape), dim);
}

NodeId Trace::input(const Shape& shape, mesh::Type type, AxisSet varies) {
  return add({.shape = shape, .type = type, .varies = varies, .differs = varies});
}

NodeId Trace::fill(NodeId like, const Shape& shape, float constant) {
  return add({.kind = Kind::kFill,
              .shape = shape,
              .type = nodes_[like].type,
              .varies = nodes_[like].varies,
              .constant = constant});
}

NodeId Trace::vary(NodeId x, AxisSet axes) {
  const AxisSet added = axes & ~nodes_[x].varies;
  if (added == 0) return x;
  const auto [known, is_new] = varied_.try_emplace({x, added}, size());
  if (!is_new) return known->second;
  Node node = node_of(Kind::kVary, {x});
  node.varies |= added;
  node.axes = grid_.list(added);
  return add(std::move(node));
}

NodeId Trace::cast(NodeId x, mesh::Type type) {
  if (type == nodes_[x].type) return x;
  Node node = node_of(Kind::kCast, {x});
  node.type = type;
  return add(std::move(node));
}

NodeId Trace::reshape(NodeId x, const Shape& shape) {
  if (shape == nodes_[x].shape) return x;
  Node node = node_of(Kind::kReshape, {x});
  if (checked_count(shape) != count_of(node.shape))
    throw mistake("reshape: a shard of shape {} cannot become {}", text_of(node.shape), text_of(shape));
  node.shape = shape;
  return add(std::move(node));
}

NodeId Trace::transpose(NodeId x, const std::vector<size_t>& order) {
  Node node = node_of(Kind::kTranspose, {x});
  std::vector<size_t> dims(node.shape.size());
  std::iota(dims.begin(), dims.end(), 0);
  if (!std::ranges::is_permutation(order, dims))
    throw mistake("transpose: {} is no order of the dimensions of {}", text_of(order), text_of(node.shape));
  for (const size_t dim : dims) node.shape[dim] = nodes_[x].shape[order[dim]];
  node.order = order;
  return add(std::move(node));
}

NodeId Trace::broadcast(NodeId x, const Shape& shape) {
  x = reshape(x, of_rank(nodes_[x].shape, shape.size()));
  if (shape == nodes_[x].shape) return x;
  Node node = node_of(Kind::kBroadcast, {x});
  node.shape = shape;
  return add(std::move(node));
}

NodeId Trace::slice(NodeId x, size_t dim, size_t begin, size_t end) {
  expect_dimension("slice", x, dim);
  Node node = node_of(Kind::kSlice, {x});
  if (begin >= end || end > node.shape[dim])
    throw mistake("slice: [{}, {}) is no part of dimension {} of {}", begin, end, dim, text_of(node.shape));
  node.shape[dim] = end - begin;
  node.dim = dim;
  node.second = begin;
  return add(std::move(node));
}

NodeId Trace::concat(const NodeIds& parts, size_t dim) {
  Node node = node_of(Kind::kConcat, varying_alike("concat", parts));
  node.dim = dim;
  size_t length = 0;
  for (const NodeId part : parts) {
    expect_dimension("concat", part, dim);
    node.shape[dim] = nodes_[part].shape[dim];
    if (node.shape != nodes_[part].shape) {
      throw mistake("concat: the shapes {} and {} differ in more than dimension {}",
                    text_of(nodes_[parts[0]].shape), text_of(nodes_[part].shape), dim);
    }
    length += node.shape[dim];
  }
  node.shape[dim] = length;
  return add(std::move(node));
}

NodeId Trace::map(kernel::Function function, NodeId x) {
  Node node = node_of(Kind::kMap, {x});
  node.function = function;
  return add(std::move(node));
}

NodeId Trace::map_backward(kernel::Function function, NodeId saved, NodeId gradient) {
  Node node = node_of(Kind::kMapBackward, {saved, gradient});
  node.function = function;
  return add(std::move(node));
}

NodeId Trace::combine(kernel::Operator op, NodeId left, NodeId right) {
  const size_t rank = std::max(nodes_[left].shape.size(), nodes_[right].shape.size());
  Shape shape = of_rank(nodes_[left].shape, rank);
  const Shape other = of_rank(nodes_[right].shape, rank);
  for (size_t dim = 0; dim < rank; ++dim) {
    if (shape[dim] == 1) shape[dim] = other[dim];
    if (other[dim] != 1 && other[dim] != shape[dim])
      throw mistake("the shapes {} and {} do not broadcast", text_of(nodes_[left].shape),
                    text_of(nodes_[right].shape));
  }
  // Varying comes first, so that a gradient is summed on each device before it crosses to the others.
  NodeIds inputs = varying_alike("elementwise", {left, right});
  for (NodeId& input : inputs) input = broadcast(input, shape);
  Node node = node_of(Kind::kCombine, std::move(inputs));
  node.op = op;
  return add(std::move(node));
}

NodeId Trace::combine_with(kernel::Operator op, NodeId left, float right) {
  Node node = node_of(Kind::kCombine, {left});
  node.op = op;
  node.constant = right;
  return add(std::move(node));
}

NodeId Trace::sum(NodeId x, size_t dim) {
  expect_dimension("sum", x, dim);
  if (nodes_[x].shape[dim] == 1) return x;
  Node node = node_of(Kind::kSum, {x});
  node.shape[dim] = 1;
  node.dim = dim;
  return add(std::move(node));
}

NodeId Trace::product(const std::array<std::string, 3>& letters, NodeId left, NodeId right) {
  const auto misfit = [&](const std::string& cause) {
    return mistake("the product {},{}->{} does not fit shards of shapes {} and {}: {}", letters[0],
                   letters[1], letters[2], text_of(nodes_[left].shape), text_of(nodes_[right].shape), cause);
  };
  for (const std::string& term : letters) {
    for (const char letter : term) {
      if (std::ranges::count(term, letter) > 1) throw misfit(fmt::format("{} is twice in one term", letter));
      if (std::ranges::count_if(letters, [=](const std::string& each) { return has_letter(each, letter); }) <
          2)
        throw misfit(fmt::format("{} is in only one term", letter));
    }
  }
  Node node = node_of(Kind::kProduct, varying_alike("product", {left, right}));
  std::map<char, size_t> extents;
  for (const size_t side : {0, 1}) {
    const Shape& shape = nodes_[node.inputs[side]].shape;
    if (shape.size() != letters[side].size()) throw misfit("each dimension needs one letter");
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      if (extents.try_emplace(letters[side][dim], shape[dim]).first->second != shape[dim])
        throw misfit(fmt::format("{} has two lengths", letters[side][dim]));
    }
  }
  node.shape.resize(letters[2].size());
  std::ranges::transform(letters[2], node.shape.begin(), [&](char letter) { return extents[letter]; });
  node.letters = letters;
  return add(std::move(node));
}

Node Trace::collective(Kind kind, NodeId x, const AxisList& axes) {
  Node node = node_of(kind, {vary(x, set_of(axes))});
  node.axes = axes;
  node.differs |= set_of(axes);
  return node;
}

void Trace::split(const char* operation, Node& node, size_t dim) const {
  expect_dimension(operation, node.inputs[0], dim);
  const size_t ranks = grid_.positions(node.axes);
  if (node.shape[dim] % ranks != 0) {
    throw mistake("{}: the {} devices along {} do not divide dimension {} of a shard of shape {}", operation,
                  ranks, grid_.names(node.axes), dim, text_of(node.shape));
  }
  node.shape[dim] /= ranks;
  node.dim = dim;
}

NodeId Trace::all_reduce(kernel::Operator op, NodeId x, const AxisList& axes) {
  Node node = collective(Kind::kAllReduce, x, axes);
  node.op = op;
  node.varies &= ~set_of(axes);
  node.differs &= ~set_of(axes);
  return add(std::move(node));
}

NodeId Trace::all_gather(NodeId x, const AxisList& axes, size_t dim) {
  expect_dimension("all_gather", x, dim);
  Node node = collective(Kind::kAllGather, x, axes);
  node.shape[dim] *= grid_.positions(axes);
  node.dim = dim;
  node.differs &= ~set_of(axes);
  return add(std::move(node));
}

NodeId Trace::reduce_scatter(NodeId x, const AxisList& axes, size_t dim) {
  Node node = collective(Kind::kReduceScatter, x, axes);
  split("reduce_scatter", node, dim);
  return add(std::move(node));
}

NodeId Trace::all_to_all(NodeId x, const AxisList& axes, size_t split_dim, size_t join_dim) {
  expect_dimension("all_to_all", x, join_dim);
  Node node = collective(Kind::kAllToAll, x, axes);
  split("all_to_all", node, split_dim);
  node.shape[join_dim] *= grid_.positions(axes);
  node.second = join_dim;
  return add(std::move(node));
}

NodeId Trace::permute(NodeId x, const AxisList& axes, const RankPairs& pairs) {
  Node node = collective(Kind::kPermute, x, axes);
  const size_t ranks = grid_.positions(axes);
  std::set<size_t> sources;
  std::set<size_t> targets;
  for (const auto& [source, target] : pairs) {
    if (!sources.insert(source).second) throw mistake("permute: rank {} sends twice", source);
    if (!targets.insert(target).second) throw mistake("permute: rank {} receives twice", target);
    // A lone device has nobody to send to, so a body that was written for more can be priced on it.
    if (ranks > 1 && std::max(source, target) >= ranks)
      throw mistake("permute: there is no rank {} among the {} along {}", std::max(source, target), ranks,
                    grid_.names(axes));
  }
  node.pairs = pairs;
  if (ranks == 1 && std::ranges::any_of(pairs, [](const auto& pair) { return pair.first + pair.second > 0; }))
    node.pairs = {{0, 0}};
  return add(std::move(node));
}

Flow Trace::flow(const NodeIds& results, NodeId first) const {
  const auto source = [&](NodeId id) {
    while (nodes_[id].kind == Kind::kVary) id = nodes_[id].inputs[0];
    return id;
  };
  std::vector<bool> live(size());
  for (const NodeId result : results) live[source(result)] = true;
  for (NodeId id = size(); id-- > first;) {
    if (!live[id]) continue;
    for (const NodeId input : nodes_[id].inputs) live[source(input)] = true;
  }

  Flow flow{.results = results};
  NodeIds moved(size() + 1);
  for (NodeId id = 0; id < size(); ++id) {
    moved[id + 1] = moved[id] + (live[id] ? 1 : 0);
    if (!live[id]) continue;
    flow.nodes.push_back(id < first ? Node{.shape = nodes_[id].shape, .type = nodes_[id].type, .dim = id}
                                    : nodes_[id]);
    for (NodeId& input : flow.nodes.back().inputs) input = moved[source(input)];
  }
  flow.inputs = moved[first];
  for (NodeId& result : flow.results) result = moved[source(result)];
  for (const Block& block : blocks_) {
    if (block.begin >= first && moved[block.begin] < moved[block.end])
      flow.blocks.push_back({moved[block.begin], moved[block.end]});
  }
  return flow;
}

ProductLetters::ProductLetters(const std::array<std::string, 3>& letters) {
  const auto& [left, right, result] = letters;
  for (const char letter : result)
    (!has_letter(right, letter) ? rows : has_letter(left, letter) ? batch : columns) += letter;
  for (const char letter : left) {
    if (!has_letter(result, letter)) depth += letter;
  }
}

size_t ProductLetters::extent(const std::string& some, const std::string& all, const Shape& shape) {
  size_t count = 1;
  for (const char letter : some) count *= shape[all.find(letter)];
  return count;
}

}  // namespace lockstep::sharding
