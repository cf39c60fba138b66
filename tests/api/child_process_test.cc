#include "actors/child_process.h"

#include <gtest/gtest.h>
#include <sched.h>

#include <filesystem>
#include <thread>

namespace lockstep {
namespace {

TEST(ChildProcess, TellsAWaitForACoreFromSleep) {
  using namespace std::chrono_literals;
  if (!std::filesystem::exists("/proc/self/schedstat")) GTEST_SKIP() << "this kernel does not count waits";
  const ChildProcess sleeper({"1000"}, "", {-1, -1}, "/bin/sleep");
  const ChildProcess one({"-c", "while :; do :; done"}, "", {-1, -1}, "/bin/sh");
  const ChildProcess other({"-c", "while :; do :; done"}, "", {-1, -1}, "/bin/sh");
  cpu_set_t core{};
  CPU_SET(sched_getcpu(), &core);
  for (const pid_t pid : {one.pid(), other.pid()}) ASSERT_EQ(sched_setaffinity(pid, sizeof core, &core), 0);
  const auto has_waited_longer = [&] { return one.time_starved() > sleeper.time_starved() + 200ms; };
  for (int tries = 0; tries < 3000 && !has_waited_longer(); ++tries) std::this_thread::sleep_for(10ms);
  EXPECT_TRUE(has_waited_longer());
}

}  // namespace
}  // namespace lockstep
