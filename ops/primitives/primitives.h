#pragma once

#include <array>
#include <string>
#include <string_view>

#include "ops/graph/graph.h"
#include "ops/kernels/layer_kernels.h"
#include "ops/kernels/segment_kernels.h"

// The functions that add primitives to a graph. Each checks the shapes, and throws a mistake. Operands may be
// of different levels, and the result then has the highest.
namespace lockstep::ir {

using kernel::Function;
using kernel::Operator;

// sources.cc

// A value that lies in one of the caller's buffers, with its rows end to end.
Value input(Graph& graph, ValueType type, size_t buffer, size_t offset = 0);
// A shared value with these elements.
Value constant(Graph& graph, const Shape& shape, const std::vector<float>& elements,
               ElementType element = ElementType::kFloat32);
Value scalar(Graph& graph, float number);
// The integers from 0 to below `count`.
Value iota(Graph& graph, size_t count);
// `number` in every element.
Value fill(Graph& graph, ValueType type, float number);

// elementwise.cc. Shapes broadcast as NumPy's do.

Value map(Function function, Value x);
Value combine(Operator op, Value left, Value right);
Value combine(Operator op, Value left, float right);
Value combine(Operator op, float left, Value right);
Value where(Value condition, Value if_so, Value if_not);
// In memory of its own.
inline Value copy(Value x) { return map(Function::kIdentity, x); }

inline Value operator+(Value left, Value right) { return combine(Operator::kAdd, left, right); }
inline Value operator-(Value left, Value right) { return combine(Operator::kSubtract, left, right); }
inline Value operator*(Value left, Value right) { return combine(Operator::kMultiply, left, right); }
inline Value operator/(Value left, Value right) { return combine(Operator::kDivide, left, right); }
inline Value operator+(Value left, float right) { return combine(Operator::kAdd, left, right); }
inline Value operator*(Value left, float right) { return combine(Operator::kMultiply, left, right); }
inline Value operator/(Value left, float right) { return combine(Operator::kDivide, left, right); }
inline Value operator-(Value x) { return x * -1; }

// views.cc

Value reshape(Value x, const Shape& shape);
inline Value flatten(Value x) { return reshape(x, {x.width()}); }
// Changes only the type.
Value cast(Value x, ElementType element);
Value stop_gradient(Value x);
// A value, repeated for each lane, sample or position of a higher level. A shared one's rows may all lie in
// one place.
Value lift(Value x, Level level);
// The value with a row of its own for each sample or position, as the fused ops need it.
Value per_sample(Value x);

// rearrange.cc

// Dimension i of the result is dimension order[i] of x.
Value transpose(Value x, const std::vector<size_t>& order);
// Stretches dimensions of 1, and adds new ones in front.
Value broadcast(Value x, const Shape& shape);
Value slice(Value x, size_t dim, size_t begin, size_t end);
Value concat(Values parts, size_t dim);

// reduce.cc. The dimension stays, with an extent of 1.

Value sum(Value x, size_t dim);
Value mean(Value x, size_t dim);
// Elements that tie share the gradient equally.
Value maximum(Value x, size_t dim);
// Over the samples or the positions of each lane.
Value sum_samples(Value x);

// ragged.cc

// What lift() does with a value of a lane or a sample.
Value spread(Value x, Level level);
// Over the positions of each sample.
Value sum_positions(Value x);
// Each position's index in its sequence, as an integer.
Value position_index(Graph& graph, Level ragged);
// [heads, longest]: for each head, the dot products of a position's part of `left` with the part of `right`
// at each position of its sequence, and then zeros.
Value position_dots(Value left, Value right, size_t heads, size_t longest);
// For each head, the sum of its part of `values` over the sequence, by weights that are shaped as those dots.
Value mix_positions(Value weights, Value values);

// product.cc

// A letter for each dimension of the left side, of the right side and of the result.
using Letters = std::array<std::string, 3>;
// From a formula such as "bij,bjk->bik".
Letters parse_einsum(std::string_view formula);
Value product(const Letters& letters, Value left, Value right);
// NumPy's: over the last two dimensions, with those before them broadcast.
Value matmul(Value left, Value right);

// take.cc

// Picks along `dim` of x. The dimensions before `dim` are the first of `ids` too, and the others of `ids`
// take the place of `dim`. An id that is out of range gives zeros.
Value take(Value x, Value ids, size_t dim);

// softmax.cc

Value softmax(Value x, size_t dim);
Value log_softmax(Value x, size_t dim);

}  // namespace lockstep::ir
