#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "ops/graph/shape.h"

// The one intermediate representation, under training, prediction, planning and meshes.
// docs/internals/graph.md is the tour.
namespace lockstep::ir {

class Graph;
class Op;

// Lanes and samples are mapped axes: a shape describes one copy of a value, and its level says how many
// copies there are. A weight is shared, its gradient has a copy for each lane, and an activation for each
// sample. On a mesh, each device's shard is a lane.
// Above the samples, each column of sequences has a ragged level, with a copy for each position that is
// there.
enum class Level : std::uint8_t { kShared, kLane, kSample, kFirstRagged };

constexpr bool is_ragged(Level level) { return level >= Level::kFirstRagged; }
constexpr Level level_of_sequence(size_t sequence) {
  return static_cast<Level>(static_cast<size_t>(Level::kFirstRagged) + sequence);
}
constexpr size_t sequence_of(Level ragged) {
  return static_cast<size_t>(ragged) - static_cast<size_t>(Level::kFirstRagged);
}

// An integer is held in a float, so it is exact up to 2^24. It has no gradient. kBFloat16 is a choice of
// storage that a pass makes. The other types can be priced, but not run.
enum class ElementType : std::uint8_t { kFloat32, kFloat16, kBFloat16, kInteger, kInt8 };

using AxisSet = std::uint32_t;  // A bit for each axis of a mesh.

struct ValueType {
  Shape shape;
  ElementType element = ElementType::kFloat32;
  Level level = Level::kShared;
  // Along the axes where it varies, each device has a value, and so a gradient, of its own. Along those of
  // them where it does not differ, such as after a gather, the values are equal.
  AxisSet varies = 0;
  AxisSet differs = 0;

  size_t width() const { return count_of(shape); }
};

using ValueId = size_t;
inline constexpr ValueId kAbsent = SIZE_MAX;

// A handle for adding nodes to a graph. One without a graph stands for an optional operand that is absent.
class Value {
 public:
  Value() = default;
  Value(Graph& graph, ValueId id) : graph_(id == kAbsent ? nullptr : &graph), id_(id) {}

  explicit operator bool() const { return graph_ != nullptr; }
  Graph& graph() const { return *graph_; }
  ValueId id() const { return id_; }

  const ValueType& type() const;
  const Shape& shape() const { return type().shape; }
  Level level() const { return type().level; }
  size_t width() const { return type().width(); }
  // The value as vectors along its last dimension.
  size_t dim() const { return shape().empty() ? 1 : shape().back(); }
  size_t vectors() const { return width() / dim(); }

 private:
  Graph* graph_ = nullptr;
  ValueId id_ = kAbsent;
};

using Values = std::vector<Value>;

// The type of a result of these inputs. It has the highest of their levels, and is an integer if all are.
ValueType result_type(const Values& inputs, Shape shape);

// Which part of a model a node is for.
struct Label {
  static constexpr size_t kNoLayer = SIZE_MAX;

  size_t layer = kNoLayer;
  bool backward = false;
  size_t twin = 0;  // Unless it is 0, a node of the forward pass shares it with its recomputation.
};

struct Node {
  std::shared_ptr<const Op> op;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Label label;

  // Null unless its op is of this kind.
  template <class Kind>
  const Kind* as() const {
    return dynamic_cast<const Kind*>(op.get());
  }
};

// Nodes [begin, end), whose values the backward pass computes again; or the nodes that it does that with.
struct Block {
  size_t begin = 0;
  size_t end = 0;  // 0 while it is open.
};

class Graph {
 public:
  // An output without a type is absent.
  Values add(std::shared_ptr<const Op> op, const Values& inputs,
             std::vector<std::optional<ValueType>> outputs);
  // Adds a node like one of `source`'s, which may be this graph, on other inputs.
  Values add_copy(const Graph& source, const Node& node, const Values& inputs);

  // Each comes after those that it reads. References stay valid as the graph grows.
  const std::deque<Node>& nodes() const { return nodes_; }
  size_t value_count() const { return types_.size(); }
  const ValueType& type(ValueId value) const { return types_[value]; }
  ValueType& type(ValueId value) { return types_[value]; }
  // The number of the node that gives it.
  size_t place_of(ValueId value) const { return places_[value]; }
  const Node& producer(ValueId value) const { return nodes_[places_[value]]; }

  Values values(const std::vector<ValueId>& ids);
  void set_results(const Values& values);

  std::vector<ValueId> results;
  std::vector<Block> blocks;  // In the order of their opening.
  Label label;                // For the nodes that are added next.

 private:
  std::deque<Node> nodes_;
  std::deque<ValueType> types_;
  std::vector<size_t> places_;
};

inline const ValueType& Value::type() const { return graph_->type(id_); }

// The highest among its inputs and outputs.
Level level_of(const Graph& graph, const Node& node);

// One place where a value is read.
struct Use {
  static constexpr size_t kResult = SIZE_MAX;

  size_t node = kResult;
  size_t input = 0;
};

// By value, and in the order of the nodes. Results come last.
std::vector<std::vector<Use>> uses_of(const Graph& graph);

}  // namespace lockstep::ir
