#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/parameter_slice.h"
#include "ops/kernels/matrix.h"

namespace lockstep {

// Some rows of a table, in the host's memory, in ascending order of id.
class RowSet {
 public:
  RowSet() = default;
  // The parts have distinct ids, in any order.
  RowSet(std::span<const TableRows> parts, std::size_t width);

  std::size_t size() const { return ids_.size(); }
  std::uint64_t id(std::size_t place) const { return ids_[place]; }
  const Array<float>& floats() const { return rows_; }
  ConstMatrix rows() const { return packed_matrix(rows_.data(), size(), width_); }

  std::optional<std::size_t> place_of(std::uint64_t id) const;
  // Null for an id that has no row.
  const float* find(std::uint64_t id) const;
  RowSet filtered(const std::function<bool(std::uint64_t id)>& keeps) const;

 private:
  Array<std::uint64_t> ids_;
  Array<float> rows_;
  std::size_t width_ = 0;
};

}  // namespace lockstep
