#include "worker/trainer/mesh_step.h"

#include <algorithm>

#include "devices/thread_pool.h"

namespace lockstep {

MeshStep::MeshStep(const Workload& workload, std::uint64_t step, LaneSpan lanes,
                   std::span<const BatchFeed> batches, std::vector<Table> tables, const Array<float>& dense)
    : workload_(workload), lanes_(lanes), tables_(std::move(tables)), replicas_(batches.size()) {
  const DeviceGroup& devices = workload.devices;
  const auto share = [&](const Array<float>& values) {
    const std::vector<Array<float>> copies = devices.broadcast(values);
    for (std::size_t rank = 0; rank < replicas_.size(); ++rank)
      replicas_[rank].inputs.push_back(copies[rank]);
  };
  for (const Table& table : tables_) {
    share(table.rows);
    share(Array<float>(table.index.bytes()));
  }
  share(dense);

  parallel_for(replicas_.size(), [&](std::size_t rank) {
    Replica& replica = replicas_[rank];
    Device& device = devices.device(rank);
    Feed& feed = replica.feed = batches[rank].feed();
    replica.losses = device.allocate<float>(feed.samples);
    feed.step = step;
    feed.first_place = lanes.first * workload.batches.lane_rows();
    feed.gradient_scale = 1 / static_cast<float>(workload.batches.batch_size(step));
    feed.losses = replica.losses.data();
    for (std::size_t t = 0; t < tables_.size(); ++t) {
      const Table& table = tables_[t];
      replica.id_gradients.push_back(device.allocate<float>(table.index.size() * table.width));
      feed.tables.push_back(
          {packed_matrix(replica.inputs[2 * t].data(), table.rows.size() / table.width, table.width),
           Array<std::uint32_t>(replica.inputs[2 * t + 1].bytes()).data(),
           replica.id_gradients.back().data()});
    }
    replica.weights = workload.programs[rank]->load(replica.inputs.back());
  });
}

Array<float> MeshStep::gradient(LaneSpan subtree, const Program::Finished& finished) const {
  const DeviceGroup& devices = workload_.devices;
  const auto parts = std::min(subtree.count, std::bit_floor(static_cast<std::uint32_t>(devices.size())));
  const auto lanes_of = [&, each = subtree.count / parts](std::size_t rank) {
    return LaneSpan{subtree.first + static_cast<std::uint32_t>(rank) * each, each};
  };
  std::vector<Array<float>> sums(parts);
  devices.each([&](std::size_t rank) {
    if (rank >= parts) return;
    const Replica& replica = replicas_[replica_of(rank)];
    sums[rank] = workload_.programs[replica_of(rank)]->gradient(
        replica.weights, replica.feed, lanes_of(rank).first - lanes_.first, lanes_of(rank).count,
        parts == 1 ? finished : Program::Finished());
  });
  for (std::size_t rank = 1; rank < std::min<std::size_t>(parts, replicas_.size()); ++rank)
    bring_home(rank, lanes_of(rank));
  return devices.tree_sum(sums);
}

Array<float> MeshStep::losses_on(std::size_t rank, LaneSpan lanes) const {
  const Array<float>& losses = replicas_[rank].losses;
  const auto samples_before = [&](std::uint32_t lane) {
    return std::min<std::size_t>((lane - lanes_.first) * workload_.batches.lane_rows(), losses.size());
  };
  return losses.slice(samples_before(lanes.first), samples_before(lanes.end()) - samples_before(lanes.first));
}

Array<float> MeshStep::id_gradients_on(std::size_t rank, std::size_t table, LaneSpan lanes) const {
  const Table& of = tables_[table];
  const std::size_t first = of.lane_starts[lanes.first - lanes_.first];
  return replicas_[rank].id_gradients[table].slice(
      first * of.width, (of.lane_starts[lanes.end() - lanes_.first] - first) * of.width);
}

void MeshStep::bring_home(std::size_t rank, LaneSpan lanes) const {
  const auto bring = [&](const Array<float>& from, const Array<float>& to) {
    if (!from.empty()) workload_.device().copy(workload_.devices.send(from, rank, 0).bytes(), to.bytes());
  };
  bring(losses_on(rank, lanes), losses_on(0, lanes));
  for (std::size_t t = 0; t < tables_.size(); ++t)
    bring(id_gradients_on(rank, t, lanes), id_gradients_on(0, t, lanes));
}

}  // namespace lockstep
