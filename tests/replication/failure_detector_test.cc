#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "replication/failure_detector.h"

namespace lockstep::replication {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

TEST(FailureDetector, GivesUpASilentPeerOnceAndOnlyAfterTheLimit) {
  FailureDetector detector(4 * kHeartbeatEvery);
  for (const PeerId peer : {1, 2, 3}) detector.watch(peer);
  detector.forget(3);
  for (int tick = 0; tick < 4; ++tick) EXPECT_THAT(detector.tick(), IsEmpty());
  detector.heard_from(2);
  detector.heard_from(3);
  EXPECT_THAT(detector.tick(), ElementsAre(1));
  for (int tick = 0; tick < 3; ++tick) EXPECT_THAT(detector.tick(), IsEmpty());
  EXPECT_THAT(detector.tick(), ElementsAre(2));
}

TEST(FailureDetector, AllowsForAMissedHeartbeatHoweverShortItsLimit) {
  FailureDetector detector(kHeartbeatEvery / 10);
  detector.watch(1);
  EXPECT_THAT(detector.tick(), IsEmpty());
  EXPECT_THAT(detector.tick(), IsEmpty());
  EXPECT_THAT(detector.tick(), ElementsAre(1));
}

}  // namespace
}  // namespace lockstep::replication
