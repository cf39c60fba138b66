// The public operations on values, each of which adds to their trace.

#include "base/text.h"
#include "ops/mesh/shards.h"
#include "ops/mesh/trace.h"
#include "ops/primitives/primitives.h"

namespace lockstep::sharding {
namespace {

const std::shared_ptr<Trace>& trace_of(const mesh::Values& operands) {
  if (operands.empty() || !Access::trace(operands[0])) throw mistake("an operation needs at least one value");
  return Access::trace(operands[0]);
}

// Varying comes before the operation, so that a gradient is summed on each device before it crosses to the
// others.
mesh::Value traced(const char* name, const mesh::Values& operands,
                   const std::function<ir::Value(const ir::Values&)>& operation) {
  const std::shared_ptr<Trace>& trace = trace_of(operands);
  return Access::value(trace, operation(trace->alike(name, unwrapped(*trace, operands))).id());
}

mesh::Value traced(const mesh::Value& x, const std::function<ir::Value(ir::Value)>& operation) {
  return traced("", {x}, [&](const ir::Values& in) { return operation(in[0]); });
}

mesh::Value combined(kernel::Operator op, const mesh::Value& left, const mesh::Value& right) {
  return traced("elementwise", {left, right},
                [=](const ir::Values& in) { return ir::combine(op, in[0], in[1]); });
}

mesh::Value combined(kernel::Operator op, const mesh::Value& left, float right) {
  return traced(left, [=](ir::Value x) { return ir::combine(op, x, right); });
}

mesh::Value combined(kernel::Operator op, float left, const mesh::Value& right) {
  return traced(right, [=](ir::Value x) { return ir::combine(op, left, x); });
}

mesh::Value mapped(kernel::Function function, const mesh::Value& x) {
  return traced(x, [=](ir::Value in) { return ir::map(function, in); });
}

mesh::Value among(std::string_view axes, const mesh::Value& x,
                  const std::function<ir::Value(ir::Value, const Peers&)>& collective) {
  return traced(x, [&](ir::Value in) {
    Trace& trace = *Access::trace(x);
    AxisList list;
    try {
      list = trace.grid().parse(axes);
    } catch (const std::invalid_argument& cause) {
      throw mistake("a collective over {}: {}", quoted_text(axes), cause.what());
    }
    return collective(trace.varying(in, set_of(list)), trace.peers(list));
  });
}

mesh::Value reduced(kernel::Operator op, const mesh::Value& x, std::string_view axes) {
  return among(axes, x, [=](ir::Value in, const Peers& peers) { return all_reduce(op, in, peers); });
}

}  // namespace
}  // namespace lockstep::sharding

namespace lockstep::inline v1::mesh {

using namespace sharding;
using kernel::Function;
using kernel::Operator;

Shape Value::shape() const { return trace_->graph().type(node_).shape; }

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
Value relu(const Value& x) { return mapped(Function::kRelu, x); }
Value sigmoid(const Value& x) { return mapped(Function::kSigmoid, x); }
Value tanh(const Value& x) { return mapped(Function::kTanh, x); }
Value gelu(const Value& x) { return mapped(Function::kGelu, x); }

Value cast(const Value& x, Type type) {
  return traced(x, [=](ir::Value in) { return ir::cast(in, element_of(type)); });
}

Value reshape(const Value& x, const Shape& shape) {
  return traced(x, [&](ir::Value in) { return ir::reshape(in, shape); });
}

Value transpose(const Value& x, const std::vector<size_t>& order) {
  return traced(x, [&](ir::Value in) { return ir::transpose(in, order); });
}

Value slice(const Value& x, size_t dim, size_t begin, size_t end) {
  return traced(x, [=](ir::Value in) { return ir::slice(in, dim, begin, end); });
}

Value concat(const Values& parts, size_t dim) {
  return traced("concat", parts, [=](const ir::Values& in) { return ir::concat(in, dim); });
}

Value stack(const Values& parts) {
  return traced("stack", parts, [](ir::Values layers) {
    const Shape& first = layers[0].shape();
    for (ir::Value& layer : layers) {
      if (layer.shape() != first)
        throw mistake("stack: the shapes {} and {} differ", text_of(first), text_of(layer.shape()));
      layer = ir::reshape(layer, ir::of_rank(first, first.size() + 1));
    }
    return ir::concat(layers, 0);
  });
}

Value sum(const Value& x) { return sum(reshape(x, {count_of(x.shape())}), 0); }

Value sum(const Value& x, size_t dim) {
  return traced(x, [=](ir::Value in) {
    const ir::Value total = ir::sum(in, dim);
    Shape shape = total.shape();
    shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(dim));
    return ir::reshape(total, shape);
  });
}

Value matmul(const Value& left, const Value& right) { return einsum("ij,jk->ik", left, right); }

Value einsum(std::string_view formula, const Value& left, const Value& right) {
  const ir::Letters letters = ir::parse_einsum(formula);
  return traced("product", {left, right},
                [&](const ir::Values& in) { return ir::product(letters, in[0], in[1]); });
}

Value all_sum(const Value& x, std::string_view axes) { return reduced(Operator::kAdd, x, axes); }
Value all_min(const Value& x, std::string_view axes) { return reduced(Operator::kMin, x, axes); }
Value all_max(const Value& x, std::string_view axes) { return reduced(Operator::kMax, x, axes); }

Value all_gather(const Value& x, std::string_view axes, size_t dim) {
  return among(axes, x,
               [=](ir::Value in, const Peers& peers) { return sharding::all_gather(in, peers, dim); });
}

Value reduce_scatter(const Value& x, std::string_view axes, size_t dim) {
  return among(axes, x,
               [=](ir::Value in, const Peers& peers) { return sharding::reduce_scatter(in, peers, dim); });
}

Value all_to_all(const Value& x, std::string_view axes, size_t split_dim, size_t join_dim) {
  return among(axes, x, [=](ir::Value in, const Peers& peers) {
    return sharding::all_to_all(in, peers, split_dim, join_dim);
  });
}

Value permute(const Value& x, std::string_view axes, const std::vector<std::pair<size_t, size_t>>& pairs) {
  return among(axes, x,
               [&](ir::Value in, const Peers& peers) { return sharding::permute(in, peers, pairs); });
}

Values gradients(const Value& loss, const Values& with_respect_to) {
  const std::shared_ptr<Trace> trace = trace_of({loss});
  const ir::Values result = unwrapped(*trace, {loss});
  const ir::ValueType& type = result[0].type();
  const Grid& grid = trace->grid();
  if (type.width() != 1) throw mistake("gradients: the loss has shape {}; sum it", text_of(type.shape));
  if (const AxisSet differs = grid.wide(type.differs); differs != 0)
    throw mistake("gradients: the loss may differ along {}; take its all_sum",
                  grid.names(grid.list(differs)));
  // Where each device has a copy of its own, the loss is their mean.
  const float share = 1 / static_cast<float>(grid.positions(grid.list(type.varies)));
  const ir::Value seed = ir::fill(trace->graph(), type, share);
  return wrapped(trace, trace->gradients(result, {seed}, unwrapped(*trace, with_respect_to)));
}

Values remat(const Body& body, const Values& arguments) {
  Trace& trace = *trace_of(arguments);
  unwrapped(trace, arguments);
  ir::Graph& graph = trace.graph();
  const size_t block = graph.blocks.size();
  graph.blocks.push_back({graph.nodes().size()});
  Values results = body(arguments);
  graph.blocks[block].end = graph.nodes().size();
  return results;
}

}  // namespace lockstep::inline v1::mesh
