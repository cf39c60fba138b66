#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "ops/mesh/layout.h"
#include "ops/kernels/layer_kernels.h"

// The graph of what one device does with its shards.
namespace lockstep::sharding {

using NodeId = size_t;
using NodeIds = std::vector<NodeId>;
using RankPairs = std::vector<std::pair<size_t, size_t>>;

enum class Kind : std::uint8_t {
  kInput,
  kFill,
  kVary,  // Changes only Node::varies. Its gradient is a sum over the axes that it adds.
  kCast,
  kReshape,
  kTranspose,
  kBroadcast,  // Stretches dimensions of 1.
  kSlice,
  kConcat,
  kMap,
  kMapBackward,  // Of the map's result (of a GELU's operand), and the result's gradient.
  kCombine,      // With the constant, if it has one input.
  kSum,          // Leaves a dimension of 1.
  kProduct,
  kAllReduce,
  kAllGather,
  kReduceScatter,
  kAllToAll,
  kPermute,
};

struct Node {
  Kind kind = Kind::kInput;
  NodeIds inputs;
  Shape shape;
  mesh::Type type = mesh::Type::kFloat32;
  // Along the axes where it varies, each device has a value, and so a gradient, of its own. A node's inputs
  // all vary alike. Along those of them where it does not differ, such as after a gather, the values are
  // equal.
  AxisSet varies = 0;
  AxisSet differs = 0;

  kernel::Operator op = kernel::Operator::kAdd;
  kernel::Function function = kernel::Function::kIdentity;
  float constant = 0;
  size_t dim = 0;     // For an input, which argument it is.
  size_t second = 0;  // Where a slice begins, or the dimension on which an all-to-all joins.
  std::vector<size_t> order;
  std::array<std::string, 3> letters;  // A product's: of its left side, its right side and its result.
  AxisList axes;
  RankPairs pairs;
};

// The nodes of a remat, or of its backward pass.
struct Block {
  NodeId begin = 0;
  NodeId end = 0;  // 0 while it is open.
};

// The part of a trace that some results need. Its inputs come first, and it has no kVary.
struct Flow {
  std::vector<Node> nodes;
  size_t inputs = 0;
  NodeIds results;
  std::vector<Block> blocks;  // In the order of their opening. None is empty.
};

// Each operation checks its operands, and throws a mistake.
class Trace {
 public:
  explicit Trace(Grid grid) : grid_(std::move(grid)) {}

  const Grid& grid() const { return grid_; }
  size_t size() const { return nodes_.size(); }
  // It stays valid as the trace grows.
  const Node& operator[](NodeId id) const { return nodes_[id]; }
  const std::vector<Block>& blocks() const { return blocks_; }
  // Once its body has returned, the user may add no more.
  bool is_closed() const { return closed_; }
  void close() { closed_ = true; }

  NodeId input(const Shape& shape, mesh::Type type, AxisSet varies);
  // Of the type of `like`, and varying as it does.
  NodeId fill(NodeId like, const Shape& shape, float constant);
  NodeId vary(NodeId x, AxisSet axes);
  NodeId cast(NodeId x, mesh::Type type);
  NodeId reshape(NodeId x, const Shape& shape);
  NodeId transpose(NodeId x, const std::vector<size_t>& order);
  NodeId broadcast(NodeId x, const Shape& shape);
  NodeId slice(NodeId x, size_t dim, size_t begin, size_t end);
  NodeId concat(const NodeIds& parts, size_t dim);
  NodeId map(kernel::Function function, NodeId x);
  NodeId map_backward(kernel::Function function, NodeId saved, NodeId gradient);
  NodeId combine(kernel::Operator op, NodeId left, NodeId right);
  NodeId combine_with(kernel::Operator op, NodeId left, float right);
  NodeId sum(NodeId x, size_t dim);
  NodeId product(const std::array<std::string, 3>& letters, NodeId left, NodeId right);

  NodeId all_reduce(kernel::Operator op, NodeId x, const AxisList& axes);
  NodeId all_gather(NodeId x, const AxisList& axes, size_t dim);
  NodeId reduce_scatter(NodeId x, const AxisList& axes, size_t dim);
  NodeId all_to_all(NodeId x, const AxisList& axes, size_t split_dim, size_t join_dim);
  NodeId permute(NodeId x, const AxisList& axes, const RankPairs& pairs);

  // For a node that has been checked already.
  NodeId add(Node node);
  size_t open_block();
  void close_block(size_t block) { blocks_[block].end = size(); }

  // The nodes before `first` that it reads become its inputs.
  Flow flow(const NodeIds& results, NodeId first) const;

 private:
  NodeIds varying_alike(const char* operation, NodeIds inputs);
  // With the shape and the type of its first input.
  Node node_of(Kind kind, NodeIds inputs) const;
  Node collective(Kind kind, NodeId x, const AxisList& axes);
  void expect_dimension(const char* operation, NodeId x, size_t dim) const;
  void split(const char* operation, Node& node, size_t dim) const;

  Grid grid_;
  std::deque<Node> nodes_;
  std::vector<Block> blocks_;
  std::map<std::pair<NodeId, AxisSet>, NodeId> varied_;  // So that a gradient crosses the devices once.
  bool closed_ = false;
};

// Adds the backward pass from the gradients of `results`, and returns those of `wanted`.
NodeIds differentiate(Trace& trace, const NodeIds& results, const NodeIds& result_gradients,
                      const NodeIds& wanted);

// With `as_backward`, every type but int32 counts as bf16.
mesh::Roofline price(const Grid& grid, const Flow& flow, mesh::Pinned pinned, bool as_backward);

// A product's letters by their roles, and the extent of some letters.
struct ProductLetters {
  explicit ProductLetters(const std::array<std::string, 3>& letters);
  static size_t extent(const std::string& some, const std::string& all, const Shape& shape);

  std::string batch;
  std::string rows;
  std::string columns;
  std::string depth;
};

}  // namespace lockstep::sharding
