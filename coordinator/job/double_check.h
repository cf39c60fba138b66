#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/hash.h"
#include "job/lanes.h"

namespace lockstep {

// One step's search for a faulty machine. Each worker's lanes are computed again by another, and a third
// settles a mismatch. Whoever computes is known by rank, and the coordinator has the rank after the owners'.
class DoubleCheck {
 public:
  struct Owner {
    std::string device;  // Its kind. Workers check their own kind, so that none waits for a far slower one.
    bool computes = false;
    LaneSpan lanes;
    Hash128 digest;
  };

  struct Finding {
    std::vector<std::uint32_t> culprits;  // Two, if nobody could tell which of them is wrong.
    LaneSpan lanes;
    std::vector<std::uint32_t> witnesses;  // Those who agree on another result.
  };

  using Ask = std::function<void(std::uint32_t rank, LaneSpan lanes)>;

  // It asks at once. Who checks whom changes with `turn`. The coordinator can settle only in fp32.
  DoubleCheck(std::vector<Owner> owners, std::uint64_t turn, bool coordinator_can_settle, Ask ask);

  void hear(std::uint32_t rank, const Hash128& digest);

  // The first whose answer is still due.
  std::optional<std::uint32_t> awaited() const;
  bool has_passed() const { return asked_.empty() && !dispute_; }
  const std::optional<Finding>& finding() const { return finding_; }

 private:
  struct Dispute {
    std::uint32_t first = 0;  // Whose lanes they are.
    std::uint32_t second = 0;
    Hash128 second_digest;
  };

  void ask(std::uint32_t rank, std::uint32_t whose);
  void call_a_third(const Dispute& dispute);
  void settle(const Dispute& dispute, std::uint32_t third, const Hash128& digest);

  std::vector<Owner> owners_;
  bool coordinator_can_settle_;
  Ask ask_;
  std::map<std::uint32_t, std::uint32_t> asked_;  // By rank: whose lanes it is computing.
  std::optional<Dispute> dispute_;
  bool is_settling_ = false;
  std::optional<Finding> finding_;
};

}  // namespace lockstep
