#include "replication/recovery.h"

#include <gtest/gtest.h>

namespace lockstep::replication {
namespace {

const tables::SlotSet kLow = ~tables::SlotSet() >> (tables::kSlots / 2);
const tables::SlotSet kHigh = ~kLow;

message::ShardReport shard(std::uint64_t id, std::uint64_t step, std::uint64_t reach,
                           const tables::SlotSet& held) {
  return {id, step, reach, tables::slot_list(held)};
}

Recovery recover(const std::vector<KnownShard>& shards,
                 const std::vector<std::vector<message::ShardReport>>& members) {
  Reports reports;
  for (const std::vector<message::ShardReport>& held : members)
    reports.emplace(reports.size(), message::Fenced{.shards = held});
  return find_recovery(shards, reports);
}

TEST(Recovery, FinishesAStepThatAnyAppliedOrAllHaveAndNoOther) {
  const auto step_of = [](const std::vector<std::vector<message::ShardReport>>& members) {
    return recover({{1}}, members).steps.at(0).step;
  };
  EXPECT_EQ(step_of({{shard(1, 5, 5, kLow)}, {shard(1, 4, 5, kHigh)}}), 5);
  EXPECT_EQ(step_of({{shard(1, 4, 6, kLow)}, {shard(1, 4, 5, kHigh)}}), 5);
  EXPECT_EQ(step_of({{shard(1, 4, 5, kLow)}, {shard(1, 4, 4, kHigh)}}), 4);
  EXPECT_EQ(step_of({{shard(1, 4, 5, kLow | kHigh)}, {shard(1, 0, 0, {})}, {}}), 5)
      << "newcomers have no say";
}

TEST(Recovery, PassesOverAStepAtWhichSomeSlotHasNoHolder) {
  const Recovery recovery =
      recover({{1}}, {{shard(1, 4, 4, kLow)}, {shard(1, 4, 4, kHigh)}, {shard(1, 5, 5, kHigh)}});
  EXPECT_TRUE(recovery.is_complete);
  EXPECT_EQ(recovery.steps.at(0).step, 4);
  EXPECT_EQ(recovery.usable, (std::map<PeerId, tables::SlotSet>{{0, kLow}, {1, kHigh}}));
}

TEST(Recovery, UsesOnlySlotsThatHaveEveryShardAtItsStep) {
  const Recovery recovery =
      recover({{1}, {.id = 2, .has_steps = false}}, {{shard(1, 5, 5, kLow | kHigh), shard(2, 9, 0, kLow)},
                                                     {shard(1, 4, 4, kHigh), shard(2, 9, 0, kHigh)},
                                                     {shard(1, 5, 5, kHigh)},
                                                     {shard(1, 5, 5, kLow), shard(2, 7, 0, kLow)}});
  EXPECT_FALSE(recovery.is_complete);
  EXPECT_EQ(recovery.usable, (std::map<PeerId, tables::SlotSet>{{0, kLow}, {3, kLow}}));
  EXPECT_EQ(recovery.steps.at(1).step, 9);
}

}  // namespace
}  // namespace lockstep::replication
