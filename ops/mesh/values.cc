// The public operations on values, each of which adds to their trace.

#include <algorithm>

#include "base/text.h"
#include "ops/mesh/shards.h"
#include "ops/mesh/trace.h"
#include "ops/mesh/values.h"

namespace lockstep::sharding {

NodeIds nodes_in(const Trace& trace, const mesh::Values& values) {
  NodeIds nodes(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    if (Access::trace(values[i]).get() != &trace || trace.is_closed())
      throw mistake("a value is used outside the call of the body that made it");
    nodes[i] = Access::node(values[i]);
  }
  return nodes;
}

mesh::Values values_in(const std::shared_ptr<Trace>& trace, const NodeIds& nodes) {
  mesh::Values values;
  values.reserve(nodes.size());
  for (const NodeId node : nodes) values.push_back(Access::value(trace, node));
  return values;
}

namespace {

using Operation = std::function<NodeId(Trace&, const NodeIds&)>;

const std::shared_ptr<Trace>& trace_of(const mesh::Values& operands) {
  if (operands.empty() || !Access::trace(operands[0])) throw mistake("an operation needs at least one value");
  return Access::trace(operands[0]);
}

mesh::Value traced(const mesh::Values& operands, const Operation& operation) {
  const std::shared_ptr<Trace>& trace = trace_of(operands);
  return Access::value(trace, operation(*trace, nodes_in(*trace, operands)));
}

mesh::Value combined(kernel::Operator op, const mesh::Value& left, const mesh::Value& right) {
  return traced({left, right},
                [=](Trace& trace, const NodeIds& in) { return trace.combine(op, in[0], in[1]); });
}

mesh::Value combined(kernel::Operator op, const mesh::Value& left, float right) {
  return traced({left},
                [=](Trace& trace, const NodeIds& in) { return trace.combine_with(op, in[0], right); });
}

mesh::Value combined(kernel::Operator op, float left, const mesh::Value& right) {
  return traced({right}, [=](Trace& trace, const NodeIds& in) {
    return trace.combine(op, trace.fill(in[0], trace[in[0]].shape, left), in[0]);
  });
}

mesh::Value mapped(kernel::Function function, const mesh::Value& x) {
  return traced({x}, [=](Trace& trace, const NodeIds& in) { return trace.map(function, in[0]); });
}

mesh::Value among(std::string_view axes, const mesh::Value& x,
                  const std::function<NodeId(Trace&, NodeId, const AxisList&)>& collective) {
  return traced({x}, [&](Trace& trace, const NodeIds& in) {
    AxisList list;
    try {
      list = trace.grid().parse(axes);
    } catch (const std::invalid_argument& cause) {
      throw mistake("a collective over {}: {}", quoted_text(axes), cause.what());
    }
    return collective(trace, in[0], list);
  });
}

mesh::Value reduced(kernel::Operator op, const mesh::Value& x, std::string_view axes) {
  return among(axes, x,
               [=](Trace& trace, NodeId id, const AxisList& list) { return trace.all_reduce(op, id, list); });
}

}  // namespace
}  // namespace lockstep::sharding

namespace lockstep::inline v1::mesh {

using namespace sharding;
using kernel::Operator;

Shape Value::shape() const { return (*trace_)[node_].shape; }

Value operator+(const Value& left, const Value& right) { return combined(Operator::kAdd, left, right); }
Value operator-(const Value& left, const Value& right) { return combined(Operator::kSubtract, left, right); }
Value operator*(const Value& left, const Value& right) { return combined(Operator::kMultiply, left, right); }
Value operator/(const Value& left, const Value& right) { return combined(Operator::kDivide, left, right); }
Value operator+(const Value& left, float right) { return combined(Operator::kAdd, left, right); }
Value operator-(const Value& left, float right) { return combined(Operator::kSubtract, left, right); }
Value operator*(const Value& left, float right) { return combined(Operator::kMultiply, left, right); }
Value operator/(const Value& left, float right) { return combined(Operator::kDivide, left, right); }
Value operator+(float left, const Value& right) { return right + left; }
Value operator-(float left, const Value& right) { return combined(Operator::kSubtract, left, right); }
Value operator*(float left, const Value& right) { return right * left; }
Value operator/(float left, const Value& right) { return combined(Operator::kDivide, left, right); }
Value minimum(const Value& left, const Value& right) { return combined(Operator::kMin, left, right); }
Value maximum(const Value& left, const Value& right) { return combined(Operator::kMax, left, right); }
Value relu(const Value& x) { return mapped(kernel::Function::kRelu, x); }
Value sigmoid(const Value& x) { return mapped(kernel::Function::kSigmoid, x); }
Value tanh(const Value& x) { return mapped(kernel::Function::kTanh, x); }
Value gelu(const Value& x) { return mapped(kernel::Function::kGelu, x); }

Value cast(const Value& x, Type type) {
  return traced({x}, [=](Trace& trace, const NodeIds& in) { return trace.cast(in[0], type); });
}

Value reshape(const Value& x, const Shape& shape) {
  return traced({x}, [&](Trace& trace, const NodeIds& in) { return trace.reshape(in[0], shape); });
}

Value transpose(const Value& x, const std::vector<size_t>& order) {
  return traced({x}, [&](Trace& trace, const NodeIds& in) { return trace.transpose(in[0], order); });
}

Value slice(const Value& x, size_t dim, size_t begin, size_t end) {
  return traced({x}, [=](Trace& trace, const NodeIds& in) { return trace.slice(in[0], dim, begin, end); });
}

Value concat(const Values& parts, size_t dim) {
  return traced(parts, [=](Trace& trace, const NodeIds& in) { return trace.concat(in, dim); });
}

Value stack(const Values& parts) {
  return traced(parts, [](Trace& trace, const NodeIds& in) {
    const Shape& first = trace[in[0]].shape;
    Shape layer = first;
    layer.insert(layer.begin(), 1);
    NodeIds layers(in.size());
    for (size_t i = 0; i < in.size(); ++i) {
      if (trace[in[i]].shape != first)
        throw mistake("stack: the shapes {} and {} differ", text_of(first), text_of(trace[in[i]].shape));
      layers[i] = trace.reshape(in[i], layer);
    }
    return trace.concat(layers, 0);
  });
}

Value sum(const Value& x) { return sum(reshape(x, {count_of(x.shape())}), 0); }

Value sum(const Value& x, size_t dim) {
  return traced({x}, [=](Trace& trace, const NodeIds& in) {
    const NodeId total = trace.sum(in[0], dim);
    Shape shape = trace[total].shape;
    shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(dim));
    return trace.reshape(total, shape);
  });
}

Value matmul(const Value& left, const Value& right) { return einsum("ij,jk->ik", left, right); }

Value einsum(std::string_view formula, const Value& left, const Value& right) {
  const auto unreadable = [&] {
    return mistake("einsum: {} is not of the form \"ij,jk->ik\"", quoted_text(formula));
  };
  const size_t comma = formula.find(',');
  const size_t arrow = formula.find("->", comma);
  if (arrow == std::string_view::npos) throw unreadable();
  const std::array letters{std::string(trim(formula.substr(0, comma))),
                           std::string(trim(formula.substr(comma + 1, arrow - comma - 1))),
                           std::string(trim(formula.substr(arrow + 2)))};
  for (const std::string& term : letters) {
    if (lower(term).find_first_not_of("abcdefghijklmnopqrstuvwxyz") != std::string::npos) throw unreadable();
  }
  return traced({left, right},
                [&](Trace& trace, const NodeIds& in) { return trace.product(letters, in[0], in[1]); });
}

Value all_sum(const Value& x, std::string_view axes) { return reduced(Operator::kAdd, x, axes); }
Value all_min(const Value& x, std::string_view axes) { return reduced(Operator::kMin, x, axes); }
Value all_max(const Value& x, std::string_view axes) { return reduced(Operator::kMax, x, axes); }

Value all_gather(const Value& x, std::string_view axes, size_t dim) {
  return among(axes, x, [=](Trace& trace, NodeId id, const AxisList& list) {
    return trace.all_gather(id, list, dim);
  });
}

Value reduce_scatter(const Value& x, std::string_view axes, size_t dim) {
  return among(axes, x, [=](Trace& trace, NodeId id, const AxisList& list) {
    return trace.reduce_scatter(id, list, dim);
  });
}

Value all_to_all(const Value& x, std::string_view axes, size_t split_dim, size_t join_dim) {
  return among(axes, x, [=](Trace& trace, NodeId id, const AxisList& list) {
    return trace.all_to_all(id, list, split_dim, join_dim);
  });
}

Value permute(const Value& x, std::string_view axes, const std::vector<std::pair<size_t, size_t>>& pairs) {
  return among(axes, x,
               [&](Trace& trace, NodeId id, const AxisList& list) { return trace.permute(id, list, pairs); });
}

Values gradients(const Value& loss, const Values& with_respect_to) {
  const std::shared_ptr<Trace> trace = trace_of({loss});
  const NodeIds result = nodes_in(*trace, {loss});
  const Node& node = (*trace)[result[0]];
  const Grid& grid = trace->grid();
  if (count_of(node.shape) != 1)
    throw mistake("gradients: the loss has shape {}; sum it", text_of(node.shape));
  if (const AxisSet differs = grid.wide(node.differs); differs != 0)
    throw mistake("gradients: the loss may differ along {}; take its all_sum",
                  grid.names(grid.list(differs)));
  // Where each device has a copy of its own, the loss is their mean.
  const float share = 1 / static_cast<float>(grid.positions(grid.list(node.varies)));
  const NodeIds seed{trace->fill(result[0], node.shape, share)};
  return values_in(trace, differentiate(*trace, result, seed, nodes_in(*trace, with_respect_to)));
}

Values remat(const Body& body, const Values& arguments) {
  Trace& trace = *trace_of(arguments);
  nodes_in(trace, arguments);
  const size_t block = trace.open_block();
  Values results = body(arguments);
  trace.close_block(block);
  return results;
}

}  // namespace lockstep::inline v1::mesh
