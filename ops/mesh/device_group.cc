#include "ops/mesh/device_group.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "base/log.h"
#include "devices/thread_pool.h"
#include "ops/mesh/schedule.h"

namespace lockstep {
namespace {

// Leaves the result in the first row.
void fold_rows(Kernels& kernels, kernel::Operator op, Matrix rows) {
  for (std::size_t apart = 1; apart < rows.rows; apart *= 2) {
    const Matrix left{rows.data, ceil_div(rows.rows - apart, 2 * apart), rows.width, 2 * apart * rows.stride};
    const Matrix right{rows.row(apart), left.rows, left.width, left.stride};
    kernels.run(kernel::Combine{op, left, right, left});
  }
}

std::vector<std::size_t> first_ranks(std::size_t count) {
  std::vector<std::size_t> ranks(count);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

std::vector<std::shared_ptr<Device>> devices_of(const std::vector<std::shared_ptr<Kernels>>& kernels) {
  std::vector<std::shared_ptr<Device>> devices;
  devices.reserve(kernels.size());
  for (const std::shared_ptr<Kernels>& each : kernels) {
    require(each != nullptr, "ranks in other processes have a carrier");
    devices.emplace_back(each, &each->device());
  }
  return devices;
}

// Those with an end in this process, in each group of `ranks` members.
template <class View>
std::vector<Transfer> transfers_of(const std::vector<MoveSchedule::Move>& moves,
                                   std::span<const std::size_t> members, std::size_t ranks,
                                   const View& view) {
  std::vector<Transfer> transfers;
  transfers.reserve(members.size() / ranks * moves.size());
  for (std::size_t group = 0; group < members.size(); group += ranks) {
    for (const auto& [from, to, count] : moves) {
      Transfer transfer{members[group + from.rank], members[group + to.rank], view(group, from, count),
                        view(group, to, count)};
      if (!transfer.source.empty() || !transfer.target.empty()) transfers.push_back(std::move(transfer));
    }
  }
  return transfers;
}

}  // namespace

DeviceGroup::DeviceGroup(std::vector<std::shared_ptr<Kernels>> kernels, std::shared_ptr<Carrier> carrier)
    : kernels_(std::move(kernels)), carrier_(std::move(carrier)) {
  require(!kernels_.empty(), "a group has a device");
  if (!carrier_) carrier_ = copying_carrier(devices_of(kernels_));
}

DeviceGroup DeviceGroup::cpus(std::size_t count) { return DeviceGroup(std::vector(count, cpu_kernels())); }

DeviceGroup DeviceGroup::gpus(std::span<const int> ordinals) {
  std::vector<std::shared_ptr<Kernels>> kernels;
  kernels.reserve(ordinals.size());
  for (const int ordinal : ordinals) {
    if (std::ranges::count(ordinals, ordinal) > 1)
      throw bad_input({}, fmt::format("GPU {} is named twice", ordinal));
    kernels.push_back(cuda_kernels(open_cuda(ordinal)));
  }
  std::shared_ptr<Carrier> carrier;
  try {
    if (kernels.size() > 1) carrier = load_nccl()->connect(devices_of(kernels), {});
  } catch (const Error& error) {
    log_line("warning: " + falling_back(error.cause(), "copies between GPUs through the host's memory"));
  }
  return DeviceGroup(std::move(kernels), std::move(carrier));
}

void DeviceGroup::each(const std::function<void(std::size_t)>& work) const {
  parallel_for(size(), [&](std::size_t rank) {
    if (kernels_[rank]) work(rank);
  });
}

Array<float> DeviceGroup::send(const Array<float>& values, std::size_t from, std::size_t to) const {
  if (kernels_.at(from) == kernels_.at(to)) return values;
  Array<float> copy = device(to).allocate<float>(values.size());
  carrier_->carry(std::array{Transfer{from, to, values.bytes(), copy.bytes()}});
  return copy;
}

std::vector<Array<float>> DeviceGroup::broadcast(const Array<float>& values, std::size_t root) const {
  std::vector<Array<float>> copies(size(), values);
  std::vector<std::size_t> members{root};
  std::vector<float*> buffers(size(), values.data());
  for (std::size_t rank = 0; rank < size(); ++rank) {
    if (kernels_[rank] == kernels_.at(root)) continue;
    members.push_back(rank);
    copies[rank] = device(rank).allocate<float>(values.size());
    buffers[rank] = copies[rank].data();
  }
  run(MoveSchedule::broadcast(members.size(), values.size(), 0), members, buffers, buffers);
  return copies;
}

Array<float> DeviceGroup::tree_sum(std::span<const Array<float>> parts, std::size_t root) const {
  require(root < parts.size() && parts.size() <= size(),
          "a sum's parts are its first ranks', the root's among them");
  if (parts.size() == 1) return parts[0];
  Array<float> sum = device(root).allocate<float>(parts[0].size());
  std::vector<float*> inputs;
  inputs.reserve(parts.size());
  for (const Array<float>& part : parts) {
    require(part.size() == sum.size(), "a sum's parts are of one size");
    inputs.push_back(part.data());
  }
  run(MoveSchedule::sum_to(parts.size(), sum.size(), root), first_ranks(parts.size()), inputs,
      std::vector(parts.size(), sum.data()));
  return sum;
}

void DeviceGroup::run(const MoveSchedule& schedule, std::span<const std::size_t> members,
                      std::span<float* const> inputs, std::span<float* const> outputs) const {
  const std::size_t ranks = schedule.ranks;
  const std::vector<std::size_t>& widths = schedule.fold_widths;
  std::vector<Array<float>> scratch(members.size());
  std::vector<std::size_t> folders;  // Among the members.
  for (std::size_t member = 0; member < members.size(); ++member) {
    if (member % ranks >= widths.size() || !kernels_[members[member]]) continue;
    scratch[member] = device(members[member]).allocate<float>(ranks * widths[member % ranks]);
    folders.push_back(member);
  }
  const auto view = [&](std::size_t group, const MoveSchedule::Place& place, std::size_t count) -> Bytes {
    const std::size_t rank = members[group + place.rank];
    if (!kernels_[rank]) return {};
    float* buffer = scratch[group + place.rank].data();
    if (place.buffer != MoveSchedule::Buffer::kScratch)
      buffer = (place.buffer == MoveSchedule::Buffer::kInput ? inputs : outputs)[rank];
    return {nullptr, buffer + place.offset, count * sizeof(float)};
  };
  const auto carry = [&](const std::vector<MoveSchedule::Move>& moves) {
    const std::vector<Transfer> transfers = transfers_of(moves, members, ranks, view);
    if (!transfers.empty()) carrier_->carry(transfers);
  };

  carry(schedule.first);
  constexpr std::size_t kFloatsPerTask = std::size_t{1} << 16;
  const std::size_t per_task = widths.empty() ? 1 : ceil_div(kFloatsPerTask, ranks * widths[0]);
  parallel_blocks(folders.size(), per_task, [&](std::size_t begin, std::size_t end) {
    for (const std::size_t member : std::span(folders).subspan(begin, end - begin)) {
      fold_rows(*kernels_[members[member]], schedule.fold,
                packed_matrix(scratch[member].data(), ranks, widths[member % ranks]));
    }
  });
  carry(schedule.last);
  for (std::size_t group = 0; group < members.size(); group += ranks) {
    for (const MoveSchedule::Move& move : schedule.zeros) {
      const Bytes target = view(group, move.to, move.count);
      if (!target.empty()) device(members[group + move.to.rank]).zero(target);
    }
  }
}

}  // namespace lockstep
