#pragma once

// Sums, means and maxima of the rows of a matrix, by segment, and their gradients. This header is installed
// as <lockstep/segment.h>; link with -llockstep.
//
// The arithmetic is fp32, and a result is rounded once. Its bits depend only on the width and on each
// segment's rows in their order: not on the run, the threads or the instruction set. Calls use all of the
// process's cores, and may come from several threads. A mistake throws std::invalid_argument before anything
// is written.
//
// With Segments::on_gpu(), the matrices are in that GPU's memory, and the results have the same bits.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

namespace lockstep {
inline namespace v1 {

// The bits of a 16-bit float. Cast pointers from your own type for them.
enum class Float16 : std::uint16_t {};
enum class BFloat16 : std::uint16_t {};

enum class DataType : std::uint8_t { kFloat32, kFloat16, kBFloat16 };

// A row-major matrix with no gaps. It owns nothing.
template <class Void>
struct RowsOf {
  template <class T>
  RowsOf(T* first, std::size_t row_count, std::size_t row_width = 1)
      : data(first), rows(row_count), width(row_width), type(type_of(first)) {}
  template <class Other>
  RowsOf(const RowsOf<Other>& other)
      : data(other.data), rows(other.rows), width(other.width), type(other.type) {}

  Void* data;
  std::size_t rows;
  std::size_t width;
  DataType type;

 private:
  static DataType type_of(const float* /*first*/) { return DataType::kFloat32; }
  static DataType type_of(const Float16* /*first*/) { return DataType::kFloat16; }
  static DataType type_of(const BFloat16* /*first*/) { return DataType::kBFloat16; }
};

using InputRows = RowsOf<const void>;
using OutputRows = RowsOf<void>;

// Which segment each row belongs to, checked and grouped once for any number of calls. It keeps no pointer to
// its arguments, and is cheap to copy. There may be up to 2^32 - 2 rows, and as many segments.
class Segments {
 public:
  // Row r is in segment ids[r], which is from 0 to count - 1. Any order will do; sorted ids are the fastest.
  static Segments from_ids(std::span<const std::int32_t> ids, std::size_t count);
  static Segments from_ids(std::span<const std::int64_t> ids, std::size_t count);
  // Segment s has rows offsets[s] to offsets[s + 1] - 1. The first offset is 0, and the last is the number of
  // rows.
  static Segments from_offsets(std::span<const std::int64_t> offsets);

  // The same segments for matrices on this CUDA device. The first call for a GPU runs its self-test, and
  // throws std::runtime_error if it cannot be used. A call then waits for all the GPU's earlier work, and for
  // its own.
  Segments on_gpu(int ordinal = 0) const;

  std::size_t count() const;
  std::size_t rows() const;

  struct Grouping;
  const Grouping& grouping() const { return *grouping_; }

 private:
  explicit Segments(std::shared_ptr<const Grouping> grouping) : grouping_(std::move(grouping)) {}

  std::shared_ptr<const Grouping> grouping_;
};

// `result` has a row for each segment, of any of the three types, and is overwritten. An empty segment gives
// zeros.
void segment_sum(InputRows values, const Segments& segments, OutputRows result);
void segment_mean(InputRows values, const Segments& segments, OutputRows result);
// A NaN wins.
void segment_max(InputRows values, const Segments& segments, OutputRows result);

// From the gradient of the result to that of the values, which is overwritten. All matrices have one type.
void segment_sum_gradient(InputRows result_gradient, const Segments& segments, OutputRows values_gradient);
void segment_mean_gradient(InputRows result_gradient, const Segments& segments, OutputRows values_gradient);
// Rows that tie for a maximum share its gradient equally.
void segment_max_gradient(InputRows values, InputRows result, InputRows result_gradient,
                          const Segments& segments, OutputRows values_gradient);

}  // namespace v1
}  // namespace lockstep
