#include "ops/graph/shape.h"

#include <algorithm>

namespace lockstep::ir {

std::string text_of(const Shape& shape) {
  std::string text = "[";
  for (const size_t extent : shape) text.append(text.size() > 1 ? ", " : "").append(std::to_string(extent));
  return text += ']';
}

size_t checked_count(const Shape& shape) {
  constexpr size_t kMostElements = size_t{1} << 40U;
  size_t count = 1;
  for (const size_t extent : shape) {
    if (extent == 0) throw mistake("the shape {} has no elements", text_of(shape));
    if (extent > kMostElements / count)
      throw mistake("the shape {} has more than 2^40 elements", text_of(shape));
    count *= extent;
  }
  return count;
}

size_t count_of(const Shape& shape, size_t first, size_t end) {
  size_t count = 1;
  for (size_t dim = first; dim < std::min(end, shape.size()); ++dim) count *= shape[dim];
  return count;
}

Shape steps_of(const Shape& shape) {
  Shape steps(shape.size(), 1);
  for (size_t dim = shape.size(); dim-- > 1;) steps[dim - 1] = steps[dim] * shape[dim];
  return steps;
}

Shape of_rank(Shape shape, size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

Shape with_extent(Shape shape, size_t dim, size_t extent) {
  shape[dim] = extent;
  return shape;
}

Shape broadcast_shape(const Shape& left, const Shape& right) {
  const size_t rank = std::max(left.size(), right.size());
  Shape shape = of_rank(left, rank);
  const Shape other = of_rank(right, rank);
  for (size_t dim = 0; dim < rank; ++dim) {
    if (shape[dim] == 1) shape[dim] = other[dim];
    if (other[dim] != 1 && other[dim] != shape[dim])
      throw mistake("the shapes {} and {} do not broadcast", text_of(left), text_of(right));
  }
  return shape;
}

void expect_dimension(const char* operation, const Shape& shape, size_t dim) {
  if (dim >= shape.size())
    throw mistake("{}: the shape {} has no dimension {}", operation, text_of(shape), dim);
}

}  // namespace lockstep::ir
