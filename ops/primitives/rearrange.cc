// The primitives that move elements.

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/primitives/matrices.h"
#include "ops/primitives/primitives.h"
#include "ops/primitives/strided_copy.h"

namespace lockstep::ir {
namespace {

Matrix from_column(Matrix matrix, size_t first) { return matrix.columns(first, matrix.width - first); }

class Transpose final : public Op {
 public:
  Transpose(StridedCopy copy, std::vector<size_t> order, size_t parts)
      : copy_(std::move(copy)), order_(std::move(order)), parts_(parts) {}

  Values gradients(const Derivation& node) const override {
    std::vector<size_t> back(order_.size());
    for (size_t dim = 0; dim < order_.size(); ++dim) back[order_[dim]] = dim;
    return {transpose(node.dy[0], back)};
  }
  void run(const Launch& launch) const override { copy_.run(launch.kernels, launch.x[0], launch.y[0]); }
  Traits traits() const override { return {.parts = parts_}; }

 private:
  StridedCopy copy_;
  std::vector<size_t> order_;
  size_t parts_;
};

class Broadcast final : public Op {
 public:
  Broadcast(StridedCopy copy, size_t parts) : copy_(std::move(copy)), parts_(parts) {}

  Values gradients(const Derivation& node) const override {
    Value gradient = node.dy[0];
    for (size_t dim = 0; dim < gradient.shape().size(); ++dim) {
      if (node.x[0].shape()[dim] == 1) gradient = sum(gradient, dim);
    }
    return {gradient};
  }
  void run(const Launch& launch) const override { copy_.run(launch.kernels, launch.x[0], launch.y[0]); }
  Traits traits() const override { return {.parts = parts_}; }

 private:
  StridedCopy copy_;
  size_t parts_;
};

// A slice's gradient: its input, with zeros all round.
class Pad final : public Op {
 public:
  Pad(const Shape& whole, const Shape& block, size_t dim, size_t begin)
      : copy_(block, steps_of(block), steps_of(whole)),
        first_(begin * count_of(whole, dim + 1)),
        dim_(dim),
        begin_(begin) {}

  Values gradients(const Derivation& node) const override {
    return {slice(node.dy[0], dim_, begin_, begin_ + node.x[0].shape()[dim_])};
  }
  void run(const Launch& launch) const override {
    clear(launch.kernels, launch.y[0]);
    copy_.run(launch.kernels, launch.x[0], from_column(launch.y[0], first_));
  }

 private:
  StridedCopy copy_;
  size_t first_;
  size_t dim_;
  size_t begin_;
};

class Slice final : public Op {
 public:
  Slice(const Shape& whole, const Shape& block, size_t dim, size_t begin)
      : copy_(block, steps_of(whole), steps_of(block)),
        first_(begin * count_of(whole, dim + 1)),
        runs_(count_of(whole, 0, dim)),
        dim_(dim),
        begin_(begin) {}

  Values gradients(const Derivation& node) const override {
    const Shape& whole = node.x[0].shape();
    return {
        emit(Pad(whole, node.y[0].shape(), dim_, begin_), {node.dy[0]}, result_type({node.dy[0]}, whole))};
  }
  void run(const Launch& launch) const override {
    copy_.run(launch.kernels, from_column(launch.x[0], first_), launch.y[0]);
  }
  Traits traits() const override {
    return {.view = runs_ == 1 ? std::optional(first_) : std::nullopt, .parts = runs_};
  }

 private:
  StridedCopy copy_;
  size_t first_;
  size_t runs_;
  size_t dim_;
  size_t begin_;
};

class Concat final : public Op {
 public:
  Concat(const Shape& whole, size_t dim) : runs_(count_of(whole, 0, dim)), dim_(dim) {}

  Values gradients(const Derivation& node) const override {
    Values gradients(node.x.size());
    size_t end = node.y[0].shape()[dim_];
    for (size_t i = gradients.size(); i-- > 0;) {
      const size_t begin = end - node.x[i].shape()[dim_];
      if (node.wanted[i]) gradients[i] = slice(node.dy[0], dim_, begin, end);
      end = begin;
    }
    return gradients;
  }

  void run(const Launch& launch) const override {
    const Matrix& y = launch.y[0];
    kernel::Rearrange copy{.y = y.data};
    for (const Matrix& x : launch.x) {
      copy.x = x.data;
      copy.rows = {y.rows, x.stride, y.stride};
      copy.columns = {x.width, 1, 1};
      if (runs_ > 1) {
        copy.columns.extent /= runs_;
        copy.planes = std::exchange(copy.rows, {runs_, copy.columns.extent, y.width / runs_});
      }
      if (copy.y != copy.x) launch.kernels.run(copy);
      copy.y += copy.columns.extent;
    }
  }

  Traits traits() const override { return {.joins = runs_ == 1, .parts = runs_}; }

 private:
  size_t runs_;
  size_t dim_;
};

}  // namespace

Value transpose(Value x, const std::vector<size_t>& order) {
  const Shape& from = x.shape();
  std::vector<size_t> dims(from.size());
  std::iota(dims.begin(), dims.end(), 0);
  if (!std::ranges::is_permutation(order, dims))
    throw mistake("transpose: {} is no order of the dimensions of {}", text_of(order), text_of(from));
  Shape shape(from.size());
  Shape steps(from.size());
  for (const size_t dim : dims) {
    shape[dim] = from[order[dim]];
    steps[dim] = count_of(from, order[dim] + 1);
  }
  const StridedCopy copy(shape, steps, steps_of(shape));
  if (copy.is_plain()) return reshape(x, shape);
  const auto unmoved = static_cast<size_t>(std::ranges::mismatch(order, dims).in1 - order.begin());
  return emit(Transpose(copy, order, count_of(from, 0, unmoved)), {x}, result_type({x}, shape));
}

Value broadcast(Value x, const Shape& shape) {
  if (broadcast_shape(x.shape(), shape) != shape)
    throw mistake("the shape {} does not broadcast to {}", text_of(x.shape()), text_of(shape));
  x = reshape(x, of_rank(x.shape(), shape.size()));
  const Shape& from = x.shape();
  if (from == shape) return x;
  Shape steps = steps_of(from);
  for (size_t dim = 0; dim < from.size(); ++dim) {
    if (from[dim] == 1) steps[dim] = 0;
  }
  const auto unstretched = static_cast<size_t>(std::ranges::mismatch(from, shape).in1 - from.begin());
  return emit(Broadcast({shape, steps, steps_of(shape)}, count_of(from, 0, unstretched)), {x},
              result_type({x}, shape));
}

Value slice(Value x, size_t dim, size_t begin, size_t end) {
  expect_dimension("slice", x.shape(), dim);
  if (begin >= end || end > x.shape()[dim])
    throw mistake("slice: [{}, {}) is no part of dimension {} of {}", begin, end, dim, text_of(x.shape()));
  const Shape block = with_extent(x.shape(), dim, end - begin);
  return emit(Slice(x.shape(), block, dim, begin), {x}, result_type({x}, block));
}

Value concat(Values parts, size_t dim) {
  const Shape& first = parts[0].shape();
  size_t length = 0;
  for (const Value& part : parts) {
    expect_dimension("concat", part.shape(), dim);
    if (with_extent(part.shape(), dim, first[dim]) != first) {
      throw mistake("concat: the shapes {} and {} differ in more than dimension {}", text_of(first),
                    text_of(part.shape()), dim);
    }
    length += part.shape()[dim];
  }
  const ValueType type = result_type(parts, with_extent(first, dim, length));
  for (Value& part : parts) part = lift(part, type.level);
  return emit(Concat(type.shape, dim), parts, type);
}

}  // namespace lockstep::ir
