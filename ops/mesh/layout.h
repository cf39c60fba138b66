#pragma once

#include <lockstep/mesh.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ops/graph/graph.h"

// Which part of an array each device of a mesh holds.
namespace lockstep::sharding {

using ir::AxisSet;
using ir::checked_count;
using ir::count_of;
using ir::mistake;
using ir::Shape;
using ir::steps_of;
using ir::text_of;
using std::size_t;
using AxisList = std::vector<size_t>;

AxisSet set_of(const AxisList& axes);

// A mesh's axes, without its devices.
class Grid {
 public:
  explicit Grid(std::vector<mesh::Axis> axes);

  const std::vector<mesh::Axis>& axes() const { return axes_; }
  size_t size() const { return size_; }

  // From names that spaces separate, or "-" for none.
  AxisList parse(std::string_view names) const;
  std::string names(const AxisList& axes) const;
  AxisList list(AxisSet set) const;
  // Those of its axes that have more than one device.
  AxisSet wide(AxisSet set) const;

  // A position is row-major over `axes`. offset() is the rank that has it, and is at 0 on the other axes.
  size_t positions(const AxisList& axes) const;
  size_t position(const AxisList& axes, size_t rank) const;
  size_t offset(const AxisList& axes, size_t position) const;
  // Every rank, in runs of those that differ only along `axes`, by position.
  std::vector<size_t> groups(const AxisList& axes) const;

 private:
  std::vector<mesh::Axis> axes_;
  Shape steps_;
  size_t size_ = 1;
};

struct Layout {
  // These throw a mistake that names the spec and the shape.
  static Layout of_array(const Grid& grid, const Shape& shape, std::string_view spec);
  static Layout of_shard(const Grid& grid, const Shape& shard, std::string_view spec);

  Shape shape;
  Shape shard;
  std::vector<AxisList> splits;  // By dimension.
  AxisSet axes = 0;
  std::string spec;
  std::string key;  // Tells it from every other layout on its grid, even among others end to end.
};

}  // namespace lockstep::sharding
