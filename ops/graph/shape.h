#pragma once

#include <fmt/format.h>

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

namespace lockstep::ir {

using std::size_t;

// Row-major. A single number has no dimensions.
using Shape = std::vector<size_t>;

// What a shape rule throws. Whoever adds the node says where in the user's model it was.
template <class... Arguments>
std::invalid_argument mistake(fmt::format_string<const Arguments&...> problem,
                              const Arguments&... arguments) {
  return std::invalid_argument(fmt::format(problem, arguments...));
}

// "[8, 4]".
std::string text_of(const Shape& shape);
// Throws a mistake if an extent is 0, or if there are too many elements.
size_t checked_count(const Shape& shape);
// The elements in dimensions [first, end).
size_t count_of(const Shape& shape, size_t first = 0, size_t end = SIZE_MAX);
// For each dimension, the elements from one of its indices to the next.
Shape steps_of(const Shape& shape);
// The shape with ones in front.
Shape of_rank(Shape shape, size_t rank);
Shape with_extent(Shape shape, size_t dim, size_t extent);
// The shape that both stretch to, by NumPy's rule. Throws a mistake if there is none.
Shape broadcast_shape(const Shape& left, const Shape& right);
// Throws a mistake, in the name of `operation`, unless the shape has this dimension.
void expect_dimension(const char* operation, const Shape& shape, size_t dim);

}  // namespace lockstep::ir
