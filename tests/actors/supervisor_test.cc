#include "actors/supervisor.h"

#include <gtest/gtest.h>
#include <sched.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "actors/event_loop.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

class SupervisorTest : public ::testing::Test {
 protected:
  std::unique_ptr<Child> start(const std::string& script, const std::string& input = {}) {
    return supervisor_->start({{"-c", script}, input, "/bin/sh"}, {[this](const ChildExit& exit) {
                                                                     exits_.push_back(exit);
                                                                     loop_.stop();
                                                                   },
                                                                   [this](const Bytes& frame) {
                                                                     EXPECT_TRUE(exits_.empty());
                                                                     frames_.emplace_back(frame.text());
                                                                   }});
  }

  EventLoop loop_;
  std::unique_ptr<Supervisor> supervisor_ = make_supervisor(loop_);
  std::vector<std::string> frames_;
  std::vector<ChildExit> exits_;
};

TEST_F(SupervisorTest, DeliversWholeFramesAndThenTheExit) {
  const std::string large(200'000, 'x');
  const std::string input =
      std::string("\2\0\0\0hi\0\0\0\0\x40\x0d\3\0", 14) + large + std::string("\7\0\0\0cut", 7);
  const auto child = start("cat <&3 >&4; exit 3", input);
  loop_.run();
  EXPECT_TRUE(frames_ == (std::vector<std::string>{"hi", "", large}));
  EXPECT_EQ(exits_.at(0).status, 3);
}

TEST_F(SupervisorTest, SendsFramesToTheChild) {
  const auto child = start("head -c 9 <&4 >&4");
  child->send(Bytes::copy_of("hello", 5));
  loop_.run();
  EXPECT_EQ(frames_, std::vector<std::string>{"hello"});
}

TEST_F(SupervisorTest, KillsAChildThatDoesNotRead) {
  const auto child = start("exec sleep 1000");
  const std::string frame(1 << 16, 'x');
  for (int i = 0; i < 1000; ++i) child->send(Bytes::copy_of(frame.data(), frame.size()));
  loop_.run();
  EXPECT_EQ(exits_.at(0).status, std::nullopt);
}

TEST_F(SupervisorTest, WaitsForAChildThatOutlivesItsChannel) {
  const auto child = start("exec 4>&-; sleep 0.05; exit 7");
  loop_.run();
  EXPECT_EQ(exits_.at(0).status, 7);
}

TEST_F(SupervisorTest, AChildThatIsLetGoDiesUnheard) {
  const pid_t pid = start("exec sleep 1000")->pid();
  EXPECT_NE(kill(pid, 0), 0);
  const auto other = start("exit 5");
  loop_.run();
  ASSERT_EQ(exits_.size(), 1);
  EXPECT_EQ(exits_[0].status, 5);
}

TEST_F(SupervisorTest, TellsAWaitForACoreFromSleep) {
  if (!std::filesystem::exists("/proc/self/schedstat")) GTEST_SKIP() << "this kernel does not count waits";
  const auto sleeper = start("exec sleep 1000");
  const auto one = start("while :; do :; done");
  const auto other = start("while :; do :; done");
  cpu_set_t core{};
  CPU_SET(sched_getcpu(), &core);
  for (const pid_t pid : {one->pid(), other->pid()}) ASSERT_EQ(sched_setaffinity(pid, sizeof core, &core), 0);
  const auto has_waited_longer = [&] { return one->time_starved() > sleeper->time_starved() + 200ms; };
  for (int tries = 0; tries < 3000 && !has_waited_longer(); ++tries) std::this_thread::sleep_for(10ms);
  EXPECT_TRUE(has_waited_longer());
}

TEST(RestartBudget, CountsOnlyDeathsSinceTheWorkLastGotFurther) {
  RestartBudget budget(3);
  EXPECT_TRUE(budget.allows_restart(0));
  EXPECT_TRUE(budget.allows_restart(0));
  EXPECT_TRUE(budget.allows_restart(5));
  EXPECT_TRUE(budget.allows_restart(5));
  EXPECT_FALSE(budget.allows_restart(5));
}

}  // namespace
}  // namespace lockstep
