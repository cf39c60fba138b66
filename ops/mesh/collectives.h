#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "ops/graph/op.h"
#include "ops/mesh/device_group.h"
#include "ops/mesh/layout.h"
#include "ops/mesh/link_cost.h"
#include "ops/mesh/schedule.h"

// The ops that cross the devices of a mesh.
namespace lockstep::sharding {

using RankPairs = std::vector<std::pair<size_t, size_t>>;

// The devices that differ only along some axes of a grid.
struct Peers {
  std::shared_ptr<const Grid> grid;
  AxisList axes;

  size_t ranks() const { return grid->positions(axes); }
};

// Changes only ValueType::varies. Its gradient is a sum over the axes that it adds.
ir::Value vary(ir::Value x, const Peers& peers);
bool is_vary(const ir::Node& node);

// The operand of each of these must vary along the peers' axes.
ir::Value all_reduce(kernel::Operator op, ir::Value x, const Peers& peers);
ir::Value all_gather(ir::Value x, const Peers& peers, size_t dim);
ir::Value reduce_scatter(ir::Value x, const Peers& peers, size_t dim);
ir::Value all_to_all(ir::Value x, const Peers& peers, size_t split_dim, size_t join_dim);
ir::Value permute(ir::Value x, const Peers& peers, RankPairs pairs);

// A collective as it is traced, differentiated and priced.
class Collective : public ir::Op {
 public:
  explicit Collective(Peers peers) : peers_(std::move(peers)) {}

  const AxisList& axes() const { return peers_.axes; }
  // For an operand of so many elements, each of so many bytes.
  virtual cost::Traffic price(std::uint64_t count, std::uint64_t element_bytes) const = 0;
  // The same result from an Exchange between these devices, in any shape. They must outlive the graph.
  virtual ir::Value lower(ir::Value x, const DeviceGroup& devices) const = 0;
  void run(const ir::Launch& /*launch*/) const override {
    require(false, "a collective is lowered before it runs");
  }

 protected:
  std::vector<size_t> axis_sizes() const;
  ir::Value exchanged(ir::Value x, const DeviceGroup& devices, MoveSchedule schedule, size_t floats) const;

  Peers peers_;
};

// A schedule of moves, run in each group of peers.
class Exchange final : public ir::Op {
 public:
  Exchange(const DeviceGroup& devices, MoveSchedule schedule, std::vector<size_t> members)
      : devices_(devices), schedule_(std::move(schedule)), members_(std::move(members)) {}

  // The launches together have a row for each device, in order of rank.
  void run_across(std::span<const ir::Launch> launches) const;
  void run(const ir::Launch& launch) const override { run_across({&launch, 1}); }

 private:
  const DeviceGroup& devices_;
  MoveSchedule schedule_;
  std::vector<size_t> members_;
};

}  // namespace lockstep::sharding
