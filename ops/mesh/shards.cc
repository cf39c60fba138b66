#include "ops/mesh/shards.h"

#include <algorithm>
#include <atomic>
#include <numeric>

#include "ops/compiler/plan_cache.h"
#include "ops/primitives/strided_copy.h"

namespace lockstep::sharding {
namespace {

Kernels& host_kernels() {
  static const std::shared_ptr<Kernels> kernels = cpu_kernels();
  return *kernels;
}

size_t banks_of(const DeviceGroup& group) {
  for (size_t rank = 1; rank < group.size(); ++rank) {
    if (group.kernels(rank) != group.kernels(0)) return group.size();
  }
  return 1;
}

// Between a shard and its place in the whole array, over the dimensions from `first` on.
ir::StridedCopy shard_copy(const Layout& layout, size_t first, bool to_shard) {
  const auto from_first = [&](const Shape& shape) {
    return Shape(shape.data() + first, shape.data() + shape.size());
  };
  const Shape block = from_first(layout.shard);
  const Shape whole = steps_of(from_first(layout.shape));
  const Shape part = steps_of(block);
  return {block, to_shard ? whole : part, to_shard ? part : whole};
}

// Where that place is.
size_t origin_of(const Grid& grid, const Layout& layout, size_t first, size_t rank) {
  size_t origin = 0;
  for (size_t dim = first; dim < layout.shape.size(); ++dim)
    origin = origin * layout.shape[dim] + grid.position(layout.splits[dim], rank) * layout.shard[dim];
  return origin;
}

// Whether the shards, end to end by rank, are the array.
bool is_in_order(const Grid& grid, const Layout& layout) {
  return grid.size() == 1 || (!layout.splits.empty() && layout.splits[0].size() == grid.axes().size() &&
                              std::ranges::is_sorted(layout.splits[0]));
}

Array<float> download_part(const Shards& shards, size_t rank, size_t first, size_t count) {
  const size_t per_bank = shards.devices->shards_per_bank;
  const Array<float>& bank = shards.banks[rank / per_bank];
  return shards.devices->group.device(rank).download(
      bank.slice(rank % per_bank * (bank.size() / per_bank) + first, count));
}

}  // namespace

Devices::Devices(Grid axes, DeviceGroup devices)
    : grid(std::move(axes)),
      group(std::move(devices)),
      banks(banks_of(group)),
      shards_per_bank(group.size() / banks) {
  require(grid.size() == group.size(), "a mesh has a device for each place");
  static std::atomic<std::uint64_t> made = 0;
  key = fmt::format("mesh {} ", made++);
}

// Plans hold a little of the devices' memory.
Devices::~Devices() { PlanCache::shared().forget(key); }

std::shared_ptr<const Layout> Devices::layout_of(const Shape& shape, std::string_view spec) const {
  const std::scoped_lock lock(mutex_);
  if (!last_layout_ || last_layout_->shape != shape || last_spec_ != spec) {
    last_layout_ = std::make_shared<Layout>(Layout::of_array(grid, shape, spec));
    last_spec_ = spec;
  }
  return last_layout_;
}

}  // namespace lockstep::sharding

namespace lockstep::inline v1::mesh {

using namespace sharding;

Mesh Mesh::cpu(const std::vector<Axis>& axes) {
  const Grid grid(axes);
  if (grid.size() > kMaxVirtualDevices)
    throw mistake("a mesh may have {} virtual devices, not {}", kMaxVirtualDevices, grid.size());
  return Access::mesh_of(grid, DeviceGroup::cpus(grid.size()));
}

Mesh Mesh::cuda(const std::vector<Axis>& axes, std::vector<int> gpus) {
  const Grid grid(axes);
  if (gpus.empty()) {
    gpus.resize(grid.size());
    std::iota(gpus.begin(), gpus.end(), 0);
  }
  if (gpus.size() != grid.size())
    throw mistake("the mesh has {} devices, but {} GPUs are named", grid.size(), gpus.size());
  try {
    return Access::mesh_of(grid, DeviceGroup::gpus(gpus));
  } catch (const Error& error) {
    throw std::runtime_error(error.cause());  // Its remedy speaks of job files.
  }
}

const std::vector<Axis>& Mesh::axes() const { return state_->grid.axes(); }
size_t Mesh::size() const { return state_->grid.size(); }

void Mesh::wait() const {
  for (size_t bank = 0; bank < state_->banks; ++bank) state_->group.device(bank).finish();
}

ShardedArray Mesh::place(std::span<const float> values, const Shape& shape, std::string_view spec) const {
  const Devices& devices = *state_;
  Shards shards{state_, devices.layout_of(shape, spec)};
  const Layout& layout = *shards.layout;
  if (values.size() != count_of(shape))
    throw mistake("an array of shape {} has {} values, not {}", text_of(shape), count_of(shape),
                  values.size());
  const size_t count = count_of(layout.shard);
  shards.banks.reserve(devices.banks);
  for (size_t bank = 0; bank < devices.banks; ++bank) {
    const auto host = Array<float>::allocate(devices.shards_per_bank * count);
    if (is_in_order(devices.grid, layout)) {
      host_kernels().run(
          kernel::Rearrange{.x = &values[bank * count], .y = host.data(), .columns = {host.size(), 1, 1}});
    } else {
      const ir::StridedCopy copy = shard_copy(layout, 0, true);
      for (size_t i = 0; i < devices.shards_per_bank; ++i)
        copy.run(host_kernels(), &values[origin_of(devices.grid, layout, 0, bank + i)], &host[i * count]);
    }
    shards.banks.push_back(devices.group.device(bank).upload(host));
  }
  return Access::array(std::make_shared<Shards>(std::move(shards)));
}

const Shape& ShardedArray::shape() const { return state_->layout->shape; }
const Shape& ShardedArray::shard_shape() const { return state_->layout->shard; }
const std::string& ShardedArray::spec() const { return state_->layout->spec; }

std::vector<float> ShardedArray::gather() const { return at({}); }

std::vector<float> ShardedArray::at(const std::vector<size_t>& indices) const {
  const Grid& grid = state_->devices->grid;
  const Layout& layout = *state_->layout;
  const size_t fixed = indices.size();
  size_t first_rank = 0;
  size_t place = 0;  // Within a shard.
  for (size_t dim = 0; dim < fixed; ++dim) {
    if (dim >= layout.shape.size() || indices[dim] >= layout.shape[dim])
      throw mistake("the index {} is outside an array of shape {}", text_of(indices), text_of(layout.shape));
    first_rank += grid.offset(layout.splits[dim], indices[dim] / layout.shard[dim]);
    place = place * layout.shard[dim] + indices[dim] % layout.shard[dim];
  }
  AxisList open;
  for (const AxisList& axes : std::span(layout.splits).subspan(fixed))
    open.insert(open.end(), axes.begin(), axes.end());
  const size_t count = count_of(layout.shard, fixed);
  if (open.empty()) {
    const Array<float> part = download_part(*state_, first_rank, place * count, count);
    return {part.begin(), part.end()};
  }
  std::vector<float> values(count_of(layout.shape, fixed));
  const ir::StridedCopy copy = shard_copy(layout, fixed, false);
  for (size_t position = 0; position < grid.positions(open); ++position) {
    const size_t rank = first_rank + grid.offset(open, position);
    copy.run(host_kernels(), download_part(*state_, rank, place * count, count).data(),
             &values[origin_of(grid, layout, fixed, rank)]);
  }
  return values;
}

std::vector<float> ShardedArray::shard(size_t device) const {
  const size_t devices = state_->devices->grid.size();
  if (device >= devices)
    throw mistake("there is no device {}: the mesh has {}, numbered from 0", device, devices);
  const Array<float> part = download_part(*state_, device, 0, count_of(shard_shape()));
  return {part.begin(), part.end()};
}

}  // namespace lockstep::inline v1::mesh
