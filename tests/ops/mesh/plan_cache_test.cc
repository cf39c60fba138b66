#include "ops/compiler/plan_cache.h"

#include <gtest/gtest.h>

#include <thread>
#include <vector>

namespace lockstep {
namespace {

std::shared_ptr<const int> plan_of(PlanCache& cache, const std::string& key, int value) {
  return cache.get<int>(key, [=] { return std::make_shared<int>(value); });
}

// Eight threads ask for one key, and the one that compiles goes on only when the other seven are waiting.
void ask_at_once(PlanCache& cache, const std::function<int()>& compile,
                 const std::function<void(const std::function<int()>&)>& check) {
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      check([&] {
        return *cache.get<int>("slow", [&] {
          while (cache.counts().hits < 7) std::this_thread::yield();
          return std::make_shared<int>(compile());
        });
      });
    });
  }
}

TEST(PlanCache, CompilesAKeyOnceWithNoLockHeldEvenIfItCanKeepNothing) {
  for (const std::size_t capacity : {0, 4}) {
    PlanCache cache(capacity);
    ask_at_once(
        cache, [&] { return *plan_of(cache, "other", 41) + 1; },
        [](const auto& ask) { EXPECT_EQ(ask(), 42); });
    EXPECT_EQ(cache.counts().compiles, 2);
  }
}

TEST(PlanCache, TellsEveryWaiterOfAFailureAndKeepsNone) {
  PlanCache cache;
  ask_at_once(
      cache, []() -> int { throw std::range_error("no"); },
      [](const auto& ask) { EXPECT_THROW(ask(), std::range_error); });
  EXPECT_EQ(cache.counts().compiles, 1);
  EXPECT_EQ(*plan_of(cache, "slow", 7), 7);
}

TEST(PlanCache, DropsTheLongestUnusedButFreesNoPlanInUse) {
  PlanCache cache(2);
  const std::weak_ptr<const int> kept = plan_of(cache, "a", 1);
  std::shared_ptr<const int> in_use = plan_of(cache, "b", 2);
  const std::weak_ptr<const int> evicted = in_use;
  EXPECT_EQ(*plan_of(cache, "a", -1), 1);
  plan_of(cache, "c", 3);
  EXPECT_EQ(cache.counts().plans, 2);
  EXPECT_EQ(cache.counts().evictions, 1);
  EXPECT_EQ(in_use.use_count(), 1);
  in_use.reset();
  EXPECT_TRUE(evicted.expired());
  EXPECT_FALSE(kept.expired());
  cache.forget("a");
  EXPECT_TRUE(kept.expired());
  EXPECT_EQ(*plan_of(cache, "c", -1), 3);
  cache.set_capacity(0);
  EXPECT_EQ(cache.counts().plans, 0);
}

}  // namespace
}  // namespace lockstep
