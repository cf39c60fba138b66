#include "transport/ucx/medium.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

namespace lockstep::ucx {
namespace {

// A UCX transport's name, and then the aliases that include it.
using TransportNames = std::vector<std::string>;

// System V segments are open to the owner's group, and cross-memory attach lets any process of the user trace
// this one. POSIX segments are the owner's alone.
std::vector<TransportNames> transports_of(Medium medium) {
  if (medium == Medium::kSharedMemory) return {{"posix", "sm", "shm", "mm"}};
  if (medium == Medium::kTcp) return {{"tcp"}};
  return {{"rc_v", "rc_verbs", "rc", "ib"}, {"rc_x", "rc_mlx5", "rc", "ib"}, {"dc_x", "dc_mlx5", "dc", "ib"},
          {"ud_v", "ud_verbs", "ud", "ib"}, {"ud_x", "ud_mlx5", "ud", "ib"}, {"srd", "ib"}};
}

// UCX_TLS lists what may be used or, after a ^, what may not.
bool site_allows(const TransportNames& names) {
  const char* setting = std::getenv("UCX_TLS");
  if (setting == nullptr) return true;
  const bool excludes = *setting == '^';
  std::istringstream list(setting + (excludes ? 1 : 0));
  for (std::string name; std::getline(list, name, ',');) {
    if (name == "all" || std::ranges::count(names, name) > 0) return !excludes;
  }
  return excludes;
}

// UCX opens a peer's queue through /proc, and wakes the peer through a socket of its network namespace.
std::string own_locality() {
  std::string boot;
  std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), boot);
  std::error_code unknown;
  const std::string processes = std::filesystem::read_symlink("/proc/self/ns/pid", unknown);
  const std::string network = std::filesystem::read_symlink("/proc/self/ns/net", unknown);
  return boot.empty() || unknown ? "" : fmt::format("{} {} {} {}", boot, processes, network, geteuid());
}

}  // namespace

Media Media::of_this_process(bool trusted_network) {
  const auto allowed = [](Medium medium) { return !ucx_transports(medium).empty(); };
  return {allowed(Medium::kSharedMemory) ? own_locality() : "",
          allowed(Medium::kRdma) && access("/dev/infiniband", F_OK) == 0,
          allowed(Medium::kTcp) && trusted_network};
}

std::optional<Medium> best_common_medium(const Media& one, const Media& other) {
  if (!one.locality.empty() && one.locality == other.locality) return Medium::kSharedMemory;
  if (one.rdma && other.rdma) return Medium::kRdma;
  if (one.tcp && other.tcp) return Medium::kTcp;
  return std::nullopt;
}

std::string ucx_transports(Medium medium) {
  std::vector<std::string> allowed;
  for (const TransportNames& names : transports_of(medium)) {
    if (site_allows(names)) allowed.push_back(names.front());
  }
  return fmt::format("{}", fmt::join(allowed, ","));
}

}  // namespace lockstep::ucx
