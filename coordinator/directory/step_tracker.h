#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

namespace lockstep::servers {

// How far each server has summed each tensor's gradients. A step is committed once every server has its sum.
class StepTracker {
 public:
  void clear() { reaches_.clear(); }
  void add(std::uint64_t tensor, std::uint64_t step, std::size_t servers) {
    reaches_[tensor].assign(servers, step);
  }
  void drop(std::uint64_t tensor) { reaches_.erase(tensor); }

  std::uint64_t committed(std::uint64_t tensor) const { return std::ranges::min(reaches_.at(tensor)); }

  // Returns how many steps are committed, if this has added to them.
  std::optional<std::uint64_t> on_summed(std::uint64_t tensor, std::size_t rank, std::uint64_t reach) {
    if (!reaches_.contains(tensor)) return std::nullopt;
    const std::uint64_t before = committed(tensor);
    reaches_.at(tensor).at(rank) = reach;
    const std::uint64_t after = committed(tensor);
    return after > before ? std::optional(after) : std::nullopt;
  }

 private:
  std::map<std::uint64_t, std::vector<std::uint64_t>> reaches_;  // By tensor and rank.
};

}  // namespace lockstep::servers
