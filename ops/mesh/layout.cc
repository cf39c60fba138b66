#include "ops/mesh/layout.h"

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace lockstep::sharding {
namespace {

constexpr size_t kMostAxes = 16;
constexpr size_t kMostDevices = size_t{1} << 20U;

bool is_axis_name(const std::string& name) {
  return !name.empty() && std::ranges::all_of(name, [](char c) {
    return c == '_' || (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
  });
}

void read_spec(const Grid& grid, std::string_view spec, size_t dimensions, Layout& layout) {
  layout.splits.reserve(dimensions);
  for (size_t begin = trim(spec).empty() ? spec.size() + 1 : 0; begin <= spec.size();) {
    const size_t end = std::min(spec.find(',', begin), spec.size());
    AxisList axes = grid.parse(spec.substr(begin, end - begin));
    if (const AxisSet repeated = layout.axes & set_of(axes); repeated != 0)
      throw mistake("it names {} twice", grid.names(grid.list(repeated)));
    layout.axes |= set_of(axes);
    layout.splits.push_back(std::move(axes));
    begin = end + 1;
  }
  if (layout.splits.size() > dimensions) {
    throw mistake("it has {} for {}", counted(layout.splits.size(), "part"),
                  counted(dimensions, "dimension"));
  }
  layout.splits.resize(dimensions);
  for (const AxisList& axes : layout.splits)
    layout.spec.append(layout.spec.empty() ? "" : ", ").append(grid.names(axes));
}

Layout fitted(const Grid& grid, const Shape& given, std::string_view spec, bool is_shard) {
  Layout layout{given, given};
  try {
    checked_count(given);
    read_spec(grid, spec, given.size(), layout);
    for (size_t dim = 0; dim < given.size(); ++dim) {
      const size_t parts = grid.positions(layout.splits[dim]);
      if (is_shard) layout.shape[dim] *= parts;
      if (layout.shape[dim] % parts != 0) {
        throw mistake("dimension {} is {} long, which the {} devices along {} do not divide", dim, given[dim],
                      parts, grid.names(layout.splits[dim]));
      }
      layout.shard[dim] = layout.shape[dim] / parts;
    }
  } catch (const std::invalid_argument& cause) {
    throw mistake("the spec {} does not fit {} of shape {}: {}", quoted_text(spec),
                  is_shard ? "a shard" : "an array", text_of(given), cause.what());
  }
  layout.key = text_of(layout.shape) + layout.spec;
  return layout;
}

}  // namespace

AxisSet set_of(const AxisList& axes) {
  AxisSet set = 0;
  for (const size_t axis : axes) set |= 1U << axis;
  return set;
}

Grid::Grid(std::vector<mesh::Axis> axes) : axes_(std::move(axes)), steps_(axes_.size()) {
  if (axes_.size() > kMostAxes) throw mistake("a mesh may have {} axes, not {}", kMostAxes, axes_.size());
  for (size_t axis = axes_.size(); axis-- > 0;) {
    const auto& [name, size] = axes_[axis];
    if (!is_axis_name(name))
      throw mistake("an axis's name is letters, digits and _, not {}", quoted_text(name));
    if (std::ranges::count(axes_, name, &mesh::Axis::name) > 1) throw mistake("two axes are named {}", name);
    if (size == 0) throw mistake("the axis {} has no devices", name);
    if (size > kMostDevices / size_)
      throw mistake("a mesh may have at most {} devices", with_commas(kMostDevices));
    steps_[axis] = std::exchange(size_, size_ * size);
  }
}

AxisList Grid::parse(std::string_view names) const {
  AxisList axes;
  names = trim(names);
  if (names.empty()) throw mistake("no axis is named; write - for none");
  if (names == "-") return axes;
  while (!names.empty()) {
    const std::string_view name = names.substr(0, names.find(' '));
    const auto axis = static_cast<size_t>(std::ranges::find(axes_, name, &mesh::Axis::name) - axes_.begin());
    if (axis == axes_.size())
      throw mistake("the mesh has no axis {}; its axes are {}", quoted_text(name), this->names(list(~0U)));
    if (std::ranges::count(axes, axis) > 0) throw mistake("it names {} twice", name);
    axes.push_back(axis);
    names = trim(names.substr(name.size()));
  }
  return axes;
}

std::string Grid::names(const AxisList& axes) const {
  std::string text;
  for (const size_t axis : axes) text.append(text.empty() ? "" : " ").append(axes_[axis].name);
  return text.empty() ? "-" : text;
}

AxisList Grid::list(AxisSet set) const {
  AxisList axes;
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    if ((set >> axis & 1U) != 0) axes.push_back(axis);
  }
  return axes;
}

AxisSet Grid::wide(AxisSet set) const {
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    if (axes_[axis].size == 1) set &= ~(1U << axis);
  }
  return set;
}

size_t Grid::positions(const AxisList& axes) const {
  size_t count = 1;
  for (const size_t axis : axes) count *= axes_[axis].size;
  return count;
}

size_t Grid::position(const AxisList& axes, size_t rank) const {
  size_t position = 0;
  for (const size_t axis : axes)
    position = position * axes_[axis].size + rank / steps_[axis] % axes_[axis].size;
  return position;
}

size_t Grid::offset(const AxisList& axes, size_t position) const {
  size_t rank = 0;
  for (size_t i = axes.size(); i-- > 0; position /= axes_[axes[i]].size)
    rank += position % axes_[axes[i]].size * steps_[axes[i]];
  return rank;
}

std::vector<size_t> Grid::groups(const AxisList& axes) const {
  AxisList order = list(~set_of(axes));
  order.insert(order.end(), axes.begin(), axes.end());
  std::vector<size_t> ranks(size_);
  for (size_t position = 0; position < size_; ++position) ranks[position] = offset(order, position);
  return ranks;
}

Layout Layout::of_array(const Grid& grid, const Shape& shape, std::string_view spec) {
  return fitted(grid, shape, spec, false);
}

Layout Layout::of_shard(const Grid& grid, const Shape& shard, std::string_view spec) {
  return fitted(grid, shard, spec, true);
}

}  // namespace lockstep::sharding
