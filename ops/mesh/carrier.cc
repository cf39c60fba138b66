#include "ops/mesh/carrier.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "devices/thread_pool.h"

namespace lockstep {
namespace {

class CopyingCarrier final : public Carrier {
 public:
  explicit CopyingCarrier(std::vector<std::shared_ptr<Device>> devices)
      : devices_(std::move(devices)),
        on_host_(std::ranges::all_of(devices_, [](const auto& device) { return device->kind() == "cpu"; })) {}

  void carry(std::span<const Transfer> transfers) override {
    constexpr std::size_t kBytesPerTask = std::size_t{1} << 18;
    constexpr std::size_t kCostOfCopy = 128;
    if (transfers.empty()) return;
    const std::size_t per_task =
        on_host_ ? ceil_div(kBytesPerTask, transfers[0].source.size() + kCostOfCopy) : transfers.size();
    parallel_blocks(transfers.size(), per_task, [&](std::size_t begin, std::size_t end) {
      for (const Transfer& transfer : transfers.subspan(begin, end - begin)) copy(transfer);
    });
  }

 private:
  void copy(const Transfer& transfer) const {
    Device& from = *devices_.at(transfer.from);
    Device& to = *devices_.at(transfer.to);
    if (on_host_ || &from == &to) return to.copy(transfer.source, transfer.target);
    to.copy(to.upload_bytes(from.download_bytes(transfer.source)), transfer.target);
  }

  std::vector<std::shared_ptr<Device>> devices_;
  bool on_host_;
};

}  // namespace

std::unique_ptr<Carrier> copying_carrier(std::vector<std::shared_ptr<Device>> devices) {
  return std::make_unique<CopyingCarrier>(std::move(devices));
}

void keep_nccl_on_loopback() {
  for (const auto& [name, value] : {std::pair("NCCL_SOCKET_IFNAME", "=lo"),
                                    {"NCCL_NET", "Socket"},
                                    {"NCCL_NET_PLUGIN", "none"},
                                    {"NCCL_OOB_NET_ENABLE", "0"},
                                    {"NCCL_RAS_ENABLE", "0"}})
    setenv(name, value, /*overwrite=*/1);
  unsetenv("NCCL_COMM_ID");
}

}  // namespace lockstep
