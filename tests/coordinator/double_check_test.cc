#include "coordinator/job/double_check.h"

#include <gtest/gtest.h>

#include <deque>

namespace lockstep {
namespace {

using Ranks = std::vector<std::uint32_t>;

// Owner i has lane i, and `errors` says what each rank adds to every result. The last is the coordinator's.
struct Check {
  Check(const std::vector<std::string>& devices, const std::vector<std::uint64_t>& errors,
        std::uint64_t turn = 0, bool coordinator_can_settle = true) {
    std::vector<DoubleCheck::Owner> owners;
    owners.reserve(devices.size());
    for (std::uint32_t rank = 0; rank < devices.size(); ++rank)
      owners.push_back({devices[rank], true, {rank, 1}, {rank, errors[rank]}});
    std::deque<std::pair<std::uint32_t, LaneSpan>> requests;
    DoubleCheck check(owners, turn, coordinator_can_settle,
                      [&](std::uint32_t rank, LaneSpan lanes) { requests.emplace_back(rank, lanes); });
    for (; !requests.empty(); requests.pop_front()) {
      EXPECT_FALSE(check.has_passed());
      const auto [rank, lanes] = requests.front();
      asked.push_back(rank);
      check.hear(rank, {lanes.first, errors[rank]});
    }
    culprits = check.finding().value_or(DoubleCheck::Finding{}).culprits;
    EXPECT_EQ(check.has_passed(), culprits.empty());
  }

  Ranks asked;
  Ranks culprits;
};

TEST(DoubleCheck, WorkersCheckEachOtherInTurnWithinTheirKind) {
  const std::vector<std::string> devices{"cpu", "cuda", "cpu", "cpu"};
  EXPECT_EQ(Check(devices, {0, 0, 0, 0}, 0).asked, (Ranks{2, 3, 0, 1}));
  EXPECT_EQ(Check(devices, {0, 0, 0, 0}, 1).asked, (Ranks{3, 0, 2, 1}));
}

TEST(DoubleCheck, AThirdFindsTheCulpritWhicheverPartItPlayed) {
  for (const std::size_t owners : {2, 3, 5}) {
    for (std::uint32_t culprit = 0; culprit < owners; ++culprit) {
      std::vector<std::uint64_t> errors(owners + 1);
      errors[culprit] = 1;
      EXPECT_EQ(Check(std::vector<std::string>(owners), errors).culprits, Ranks{culprit});
    }
  }
}

TEST(DoubleCheck, WithoutAMajorityNeitherSideIsTrusted) {
  EXPECT_EQ(Check({"cpu", "cpu"}, {0, 1}, 0, false).culprits, (Ranks{0, 1}));
  EXPECT_EQ(Check({"cpu", "cpu"}, {0, 1, 2}).culprits, (Ranks{0, 1}));
}

}  // namespace
}  // namespace lockstep
