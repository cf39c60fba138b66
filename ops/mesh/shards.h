#pragma once

#include <boost/container/small_vector.hpp>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "ops/mesh/device_group.h"
#include "ops/mesh/layout.h"

// What lies behind the public Mesh and ShardedArray.
namespace lockstep::sharding {

// Devices that share their kernels form one bank. An array's shards lie end to end in it, and one launch
// covers them all, as one covers several of the trainer's lanes. Otherwise each device is a bank by itself.
struct Devices {
  Devices(Grid axes, DeviceGroup devices);
  Devices(const Devices&) = delete;
  Devices& operator=(const Devices&) = delete;
  ~Devices();

  // Layout::of_array(). Arrays that are placed in a row are mostly alike, and then share one.
  std::shared_ptr<const Layout> layout_of(const Shape& shape, std::string_view spec) const;

  Grid grid;
  DeviceGroup group;
  size_t banks;
  size_t shards_per_bank;
  std::string key;  // How its plans' keys start.

 private:
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Layout> last_layout_;
  mutable std::string last_spec_;  // As it was written.
};

struct Shards {
  std::shared_ptr<const Devices> devices;
  std::shared_ptr<const Layout> layout;
  boost::container::small_vector<Array<float>, 1> banks;  // Most meshes have one.
};

// The way into the public classes.
struct Access {
  static mesh::Mesh mesh_of(Grid grid, DeviceGroup group) {
    return mesh::Mesh(std::make_shared<Devices>(std::move(grid), std::move(group)));
  }
  static mesh::ShardedArray array(std::shared_ptr<const Shards> shards) {
    return mesh::ShardedArray(std::move(shards));
  }
  static const Shards& shards(const mesh::ShardedArray& array) { return *array.state_; }

  static mesh::Value value(std::shared_ptr<Trace> trace, size_t node) { return {std::move(trace), node}; }
  static const std::shared_ptr<Trace>& trace(const mesh::Value& value) { return value.trace_; }
  static size_t node(const mesh::Value& value) { return value.node_; }
};

}  // namespace lockstep::sharding
