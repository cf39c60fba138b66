#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/eventfd.h>

#include <csignal>
#include <thread>

#include "actors/actor.h"
#include "actors/event_loop.h"
#include "base/storage/descriptor.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;

// Notes the numbers that it is told, and throws on a negative one.
class Recorder : public Actor<Recorder> {
 public:
  Recorder(Runtime& runtime, Address<Crashed> supervisor, std::vector<int>& seen)
      : Actor(runtime, std::move(supervisor)), seen_(seen) {}

  using Actor::after;
  using Actor::offload;

  void on(int number) {
    if (number < 0) throw failure("negative");
    seen_.push_back(number);
  }

 private:
  std::vector<int>& seen_;
};

class ActorsTest : public ::testing::Test {
 protected:
  // Runs what has been posted, and what is due within `time`.
  void run(Duration time = 1ms) {
    loop.after(time, [this] { loop.post([this] { loop.stop(); }); });
    loop.run();
  }

  void run_through(WorkQueue& queue) {
    queue.push([this] { loop.post([this] { loop.stop(); }); });
    loop.run();
  }

  EventLoop loop;
  std::vector<int> seen;
  std::vector<std::string> crashes;
  std::shared_ptr<Recorder> actor = std::make_shared<Recorder>(
      loop, [this](const Crashed& crash) { crashes.push_back(crash.error.cause()); }, seen);
};

TEST_F(ActorsTest, MessagesFromAnotherThreadKeepTheirOrder) {
  const std::jthread sender([this, address = actor->address<int>()] {
    for (int number = 0; number < 1000; ++number) address(number);
    loop.post([this] { loop.stop(); });
  });
  loop.run();
  EXPECT_EQ(seen.size(), 1000);
  EXPECT_TRUE(std::ranges::is_sorted(seen));
}

TEST_F(ActorsTest, TimersComeAfterPostedMessages) {
  actor->after(1h, 3);
  actor->after(1ms, 2);
  actor->tell(1);
  run(2ms);
  EXPECT_THAT(seen, ElementsAre(1, 2));
}

TEST_F(ActorsTest, ACrashIsReportedOnceAndEndsDelivery) {
  for (const int number : {1, -1, -2, 3}) actor->tell(number);
  run();
  EXPECT_THAT(seen, ElementsAre(1));
  EXPECT_THAT(crashes, ElementsAre("negative"));
}

TEST_F(ActorsTest, MessagesToAnActorThatIsGoneAreDropped) {
  const Address<int> address = actor->address<int>();
  address(1);
  actor.reset();
  address(2);
  run();
  EXPECT_TRUE(seen.empty());
}

TEST_F(ActorsTest, OffloadedWorkRunsElsewhereAndReportsBack) {
  const auto queue = loop.make_queue("a name too long for a thread");
  actor->offload(*queue,
                 [here = std::this_thread::get_id()] { return std::this_thread::get_id() == here ? 0 : 1; });
  actor->offload(*queue, [] { return 2; });
  actor->offload(*queue, [] { throw std::bad_alloc(); });
  run_through(*queue);
  EXPECT_THAT(seen, ElementsAre(1, 2));
  EXPECT_THAT(crashes, ElementsAre("out of memory"));
}

TEST_F(ActorsTest, OffloadedWorkLetsGoOfWhatItHoldsBeforeItReports) {
  const auto queue = loop.make_queue("work");
  std::shared_ptr<void> held(nullptr, [this](void* /*nothing*/) { actor->tell(1); });
  actor->offload(*queue, [held = std::move(held)] { return 2; });
  run_through(*queue);
  EXPECT_THAT(seen, ElementsAre(1, 2));
}

TEST_F(ActorsTest, AWatchFiresForAsLongAsItsDescriptorIsReadable) {
  const storage::Descriptor event(eventfd(0, 0));
  auto watch = loop.watch(event.get());
  const auto note = [this] {
    seen.push_back(1);
    loop.stop();
  };
  watch->when_readable(note);
  run();
  EXPECT_TRUE(seen.empty());
  eventfd_write(event.get(), 1);
  loop.run();
  watch->when_readable(note);
  loop.run();
  watch->when_readable(note);
  watch.reset();
  run();
  EXPECT_THAT(seen, ElementsAre(1, 1));
  EXPECT_EQ(eventfd_write(event.get(), 1), 0);
}

TEST_F(ActorsTest, SignalsArriveAsTasks) {
  const auto subscription = loop.on_signals({SIGUSR1}, [this](int signal) {
    seen.push_back(signal);
    loop.stop();
  });
  for (int round = 0; round < 2; ++round) {
    ASSERT_EQ(std::raise(SIGUSR1), 0);
    loop.run();
  }
  EXPECT_THAT(seen, ElementsAre(SIGUSR1, SIGUSR1));
}

TEST_F(ActorsTest, AnExceptionLeavesTheLoopUsable) {
  loop.post([] { throw failure("thrown"); });
  actor->tell(1);
  EXPECT_THROW(loop.run(), Error);
  run();
  EXPECT_THAT(seen, ElementsAre(1));
}

}  // namespace
}  // namespace lockstep
