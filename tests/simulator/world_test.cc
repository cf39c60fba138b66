#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/simulator/world.h"
#include "tests/support/scratch.h"

namespace lockstep::sim {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(SimulatedDisk, KeepsWhatWasSyncedAndMayLoseTheRest) {
  std::set<std::string> outcomes;
  for (std::uint64_t seed = 0; seed < 50; ++seed) {
    World world(seed);
    const auto files = world.disk.mount(0);
    const auto half = files->create("/half");
    half->append("safe", 4);
    half->sync();
    half->append("lost", 4);
    files->create("/never")->append("lost", 4);
    files->replace("/whole", "safe");
    world.disk.mount(1)->create("/elsewhere")->append("safe", 4);

    world.disk.lose_power(0);
    EXPECT_THAT(std::string(files->map("/half").text()), ::testing::StartsWith("safe"));
    EXPECT_EQ(files->map("/whole").text(), "safe");
    EXPECT_EQ(files->map("/elsewhere").text(), "safe");
    outcomes.emplace(files->map("/half").text());
    if (!files->exists("/never")) outcomes.insert("gone");
  }
  EXPECT_THAT(outcomes,
              ::testing::IsSupersetOf<std::string>({"safe", "safelo", {"safe\0\0\0\0", 8}, "gone"}));
}

TEST(SimulatedDisk, RefusesWritesWhileItIsFull) {
  World world(0);
  const auto files = world.disk.mount(0);
  files->replace("/file", "old");
  world.disk.set_full(true);
  EXPECT_THAT(testing::error_of([&] { files->replace("/file", "new"); }), HasSubstr("No space left"));
  EXPECT_EQ(files->map("/file").text(), "old");
}

class SimulatedNetwork : public ::testing::Test {
 protected:
  SimulatedNetwork() {
    near.deliver_to([](const NetworkEvent& /*event*/) {});
    far.deliver_to([this](const NetworkEvent& event) {
      const auto* received = std::get_if<Received>(&event);
      heard.push_back(received != nullptr ? std::get<message::Hello>(received->message).name : "gone");
    });
    peer = near.connect(far.listen("any:0"));
  }

  void say(const std::string& word) { near.send(peer, message::Hello{word}); }
  void settle() {
    while (world.scheduler.run_next()) continue;
  }

  World world{0};
  Process sender{world.scheduler, world.disk, "sender", 0};
  Process receiver{world.scheduler, world.disk, "receiver", 1};
  Network& near = world.fabric.attach(sender);
  Network& far = world.fabric.attach(receiver);
  PeerId peer = 0;
  std::vector<std::string> heard;
};

TEST_F(SimulatedNetwork, HoldsMessagesThroughAPartitionAndKeepsTheirOrder) {
  settle();
  world.fabric.cut(0, 1);
  for (const char* word : {"a", "b", "c", "d"}) say(word);
  near.close(peer);
  settle();
  EXPECT_THAT(heard, ElementsAre());
  world.fabric.heal();
  settle();
  EXPECT_THAT(heard, ElementsAre("a", "b", "c", "d", "gone"));
}

TEST_F(SimulatedNetwork, LosesTheLastWordsOfADeadProcess) {
  settle();
  constexpr std::size_t kWords = 1000;
  for (std::size_t word = 0; word < kWords; ++word) say(std::to_string(word));
  sender.kill();
  world.fabric.detach(sender, 1ms);
  settle();
  ASSERT_THAT(heard.size(), ::testing::AllOf(::testing::Gt(1U), ::testing::Le(kWords)));
  EXPECT_EQ(heard.back(), "gone");
  for (std::size_t word = 0; word + 1 < heard.size(); ++word) EXPECT_EQ(heard[word], std::to_string(word));
}

}  // namespace
}  // namespace lockstep::sim
