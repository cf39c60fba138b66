#include "replication/rebalance.h"

#include <gtest/gtest.h>

#include <random>

namespace lockstep::replication {
namespace {

using std::size_t;

// Makes the members hold what the plan says, drops those beyond `owners`, and returns the moves.
size_t rebalance(std::vector<Holder>& members, size_t owners, size_t replicas) {
  const SlotPlan plan = place_evenly(members, owners, replicas);
  const tables::Placement placement(owners, plan.owners, plan.copies, 0);
  for (size_t slot = 0; slot < tables::kSlots; ++slot) {
    EXPECT_TRUE(plan.sources[slot] == tables::Placement::kNobody || members[plan.sources[slot]].held[slot]);
    EXPECT_EQ(plan.copies[slot] != tables::Placement::kNobody, replicas == 2 && owners > 1);
  }
  members.resize(owners);
  for (size_t rank = 0; rank < owners; ++rank) {
    members[rank] = {members[rank].host, placement.held_by(rank), placement.owned_by(rank)};
    EXPECT_LE(members[rank].owned.count() - tables::kSlots / owners, 1U);
  }
  return plan.moves;
}

TEST(Rebalance, MovesOnlyWhatANewcomerTakesOrALeaverHeld) {
  for (const size_t replicas : {1, 2}) {
    std::seed_seq seed{replicas};
    std::mt19937 random(seed);
    std::vector<Holder> members(4);
    rebalance(members, members.size(), replicas);
    for (int change = 0; change < 60; ++change) {
      size_t needed = 0;
      size_t moves = 0;
      if (members.size() > 3 && random() % 2 == 0) {
        std::swap(members[random() % members.size()], members.back());
        needed = members.back().held.count();
        moves = rebalance(members, members.size() - 1, replicas);
      } else {
        members.emplace_back();
        moves = rebalance(members, members.size(), replicas);
        needed = members.back().held.count();
      }
      // Keeping both owners and copies even can cost a few more.
      ASSERT_LE(moves, replicas == 1 ? needed : needed + needed / 4)
          << replicas << " replicas, change " << change;
      for (const Holder& member : members)
        ASSERT_LE(member.held.count(), replicas * tables::kSlots / members.size() * 3 / 2);
    }
  }
}

TEST(Rebalance, PutsTheCopyOnAnotherHost) {
  std::vector<Holder> members{{"a"}, {"a"}, {"a"}};
  rebalance(members, 3, 2);
  for (const char* host : {"b", "a", "c", "b"}) {
    members.push_back({host});
    rebalance(members, members.size(), 2);
    for (const Holder& one : members) {
      for (const Holder& other : members)
        EXPECT_TRUE(&one == &other || one.host != other.host || (one.held & other.held).none());
    }
  }
}

TEST(Rebalance, AfterADeathTheCopiesServeAndTheSuccessorTakesNoMoreThanWasLost) {
  std::vector<Holder> members(5);
  rebalance(members, 5, 2);
  const size_t lost = members[2].held.count();
  members[2] = {};
  const SlotPlan as_held = place_as_held(members).value_or(SlotPlan{});
  const tables::Placement placement(5, as_held.owners, as_held.copies, 0);
  for (size_t rank = 0; rank < 5; ++rank) {
    EXPECT_EQ(placement.held_by(rank), members[rank].held);
    members[rank].owned = placement.owned_by(rank);
  }
  std::vector<Holder> two_lost = members;
  two_lost[3] = {};
  EXPECT_FALSE(place_as_held(two_lost));
  EXPECT_LE(rebalance(members, 5, 2), lost + 2);
}

}  // namespace
}  // namespace lockstep::replication
