#pragma once

#include <memory>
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

  Grid grid;
  DeviceGroup group;
  size_t banks;
  size_t shards_per_bank;
  std::string key;  // How its plans' keys start.
};

struct Shards {
  std::shared_ptr<const Devices> devices;
  std::shared_ptr<const Layout> layout;
  std::vector<Array<float>> banks;
};

// The way into the public classes.
struct Access {
  static mesh::Mesh mesh_of(Grid grid, DeviceGroup group) {
    return mesh::Mesh(std::make_shared<Devices>(std::move(grid), std::move(group)));
  }
  static mesh::ShardedArray array(Shards shards) {
    return mesh::ShardedArray(std::make_shared<Shards>(std::move(shards)));
  }
  static const Shards& shards(const mesh::ShardedArray& array) { return *array.state_; }

  static mesh::Value value(std::shared_ptr<Trace> trace, size_t node) { return {std::move(trace), node}; }
  static const std::shared_ptr<Trace>& trace(const mesh::Value& value) { return value.trace_; }
  static size_t node(const mesh::Value& value) { return value.node_; }
};

}  // namespace lockstep::sharding
