#include "worker/trainer/reducer.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "actors/event_loop.h"
#include "job/lanes.h"

namespace lockstep {
namespace {

using message::Push;
using std::size_t;
using Floats = std::vector<float>;

TEST(Lanes, SubtreesAreTheFewestThatMakeUpASpan) {
  for (std::uint32_t first = 0; first < 40; ++first) {
    for (std::uint32_t count = 0; count < 40; ++count) {
      std::uint32_t next = first;
      LaneSpan before;
      for (const LaneSpan subtree : subtrees_of({first, count})) {
        ASSERT_TRUE(subtree.first == next && subtree.is_subtree());
        const bool siblings = before.count == subtree.count && before.first % (2 * before.count) == 0;
        ASSERT_FALSE(siblings) << first << " + " << count;
        next = subtree.end();
        before = subtree;
      }
      ASSERT_EQ(next, first + count);
    }
  }
}

constexpr std::uint32_t kLanes = 16;
constexpr std::uint32_t kOwners = 2;
constexpr size_t kRowWidth = 3;
constexpr std::uint64_t kFirstStep = 5;
constexpr std::uint64_t kWindow = 1;

struct PlainGradient {
  Floats dense;
  std::map<std::uint64_t, Floats> rows;
  numeric::ExactSum loss;

  bool operator==(const PlainGradient&) const = default;
};

// Its values are of many sizes, so that the order of a sum shows.
PlainGradient lane_gradient(std::uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto floats = [&](size_t count) {
    Floats values(count);
    for (float& value : values)
      value = std::ldexp(static_cast<float>(random() % 99991) - 5e4F, -static_cast<int>(random() % 30));
    return values;
  };
  PlainGradient gradient{floats(kDenseBlock)};
  for (size_t count = random() % 9; count > 0; --count) gradient.rows[random() % 12 - 1] = floats(kRowWidth);
  gradient.loss.add(floats(2));
  return gradient;
}

PlainGradient tree_sum(std::uint64_t step, std::uint32_t owner, LaneSpan lanes) {
  if (lanes.count == 1) return lane_gradient((step * kOwners + owner) * kLanes + lanes.first);
  const std::uint32_t half = lanes.count / 2;
  PlainGradient sum = tree_sum(step, owner, {lanes.first, half});
  const PlainGradient right = tree_sum(step, owner, {lanes.first + half, half});
  const auto add = [](Floats& to, const Floats& from) {
    std::ranges::transform(to, from, to.begin(), std::plus());
  };
  add(sum.dense, right.dense);
  for (const auto& [id, row] : right.rows) {
    if (!sum.rows.emplace(id, row).second) add(sum.rows[id], row);
  }
  sum.loss += right.loss;
  return sum;
}

Push push_of(LaneSpan lanes, std::uint64_t step = kFirstStep, std::uint32_t owner = 0) {
  const PlainGradient sum = tree_sum(step, owner, lanes);
  std::vector<std::uint64_t> ids;
  Floats rows;
  for (const auto& [id, row] : sum.rows) {
    ids.push_back(id);
    rows.insert(rows.end(), row.begin(), row.end());
  }
  const ParameterSlice gradient{{{owner * kDenseBlock, Array<float>::copy_of(sum.dense)}},
                                {{Array<std::uint64_t>::copy_of(ids), Array<float>::copy_of(rows)}}};
  return {{}, step, owner, lanes.first, lanes.count, gradient, true, sum.loss};
}

void expect_whole(const Push& push) {
  const Array<float>& dense = push.gradient.dense.at(0).values;
  const TableRows& table = push.gradient.tables.at(0);
  PlainGradient plain{{dense.begin(), dense.end()}, {}, push.loss};
  for (size_t i = 0; i < table.ids.size(); ++i) {
    const Array<float> row = table.values.slice(i * kRowWidth, kRowWidth);
    EXPECT_TRUE(plain.rows.emplace(table.ids[i], Floats(row.begin(), row.end())).second);
  }
  EXPECT_TRUE(plain == tree_sum(push.step, push.owner, {0, kLanes})) << "in step " << push.step;
  EXPECT_TRUE(push.first_lane == 0 && push.lane_count == kLanes);
}

class RunningReducer {
 public:
  // Sends the pushes, and waits for so many sums or for a crash.
  std::vector<Push> sums_of(const std::vector<Push>& pushes, size_t count, bool on_device = false) {
    awaited_ = count;
    for (const Push& push : pushes) reducer_->tell(Reducer::Piece{push, on_device});
    loop_.run();
    return std::exchange(sums_, {});
  }

  const std::string& crash() const { return crash_; }

 private:
  std::shared_ptr<Reducer> start() {
    const auto stop_with = [this](const std::string& cause) {
      crash_ = cause;
      loop_.stop();
    };
    loop_.after(std::chrono::minutes(1), [=] { stop_with("it hung"); });
    const WeightLayout layout{.dense_size = kOwners * kDenseBlock, .tables = {{"table", kRowWidth}}};
    return std::make_shared<Reducer>(
        loop_, [=](const Crashed& crashed) { stop_with(crashed.error.cause()); }, *queue_,
        Reducer::Setup{cpu_kernels(), layout, tables::Placement(kOwners, layout.dense_size), kLanes, kWindow},
        kFirstStep,
        [this](Reducer::Summed summed) {
          sums_.push_back(std::move(summed.push));
          if (sums_.size() == awaited_) loop_.stop();
        });
  }

  EventLoop loop_;
  std::unique_ptr<WorkQueue> queue_ = loop_.make_queue("sums");
  std::vector<Push> sums_;
  size_t awaited_ = 0;
  std::string crash_;
  std::shared_ptr<Reducer> reducer_ = start();
};

// What workers with random runs of lanes would send, in a random order. Some send their strip ahead.
std::vector<Push> random_pushes(std::uint64_t step) {
  std::mt19937_64 random(step);
  std::vector<Push> pushes;
  for (LaneSpan run; run.end() < kLanes;) {
    run = {run.end(), std::min<std::uint32_t>(1 + random() % (1 + step % 24), kLanes - run.end())};
    for (const LaneSpan subtree : subtrees_of(run)) {
      for (std::uint32_t owner = 0; owner < kOwners; ++owner) {
        Push push = push_of(subtree, step, owner);
        if (random() % 2 == 0)
          pushes.push_back(
              {{}, step, owner, subtree.first, subtree.count, {std::exchange(push.gradient.dense, {})}});
        pushes.push_back(push);
      }
    }
  }
  std::ranges::shuffle(pushes, random);
  return pushes;
}

TEST(Reducer, GivesTheSameBitsForAnyCutInAnyOrder) {
  RunningReducer reducer;
  for (std::uint64_t step = kFirstStep; step < 150; ++step) {
    const std::vector<Push> sums = reducer.sums_of(random_pushes(step), kOwners, step % 2 == 0);
    ASSERT_EQ(reducer.crash(), "");
    EXPECT_TRUE(sums[0].step == step && sums[1].step == step && sums[0].owner != sums[1].owner);
    std::ranges::for_each(sums, expect_whole);
  }
}

TEST(Reducer, DropsRepeatsAndLatePushes) {
  RunningReducer reducer;
  const std::uint64_t next = kFirstStep + 1;
  const std::vector<Push> sums =
      reducer.sums_of({push_of({0, 8}, kFirstStep - 1), push_of({8, 8}), push_of({8, 8}), push_of({0, 8}),
                       push_of({0, 8}), push_of({8, 8}), push_of({0, kLanes}, next)},
                      2);
  ASSERT_EQ(reducer.crash(), "");
  EXPECT_TRUE(sums[0].step == kFirstStep && sums[1].step == next);
  std::ranges::for_each(sums, expect_whole);
}

TEST(Reducer, KeepsTheStepsOfItsWindowApart) {
  RunningReducer reducer;
  const std::uint64_t next = kFirstStep + 1;
  const std::vector<Push> sums =
      reducer.sums_of({push_of({0, 8}), push_of({8, 8}, next), push_of({0, 8}, next), push_of({8, 8})}, 2);
  ASSERT_EQ(reducer.crash(), "");
  EXPECT_TRUE(sums[0].step == next && sums[1].step == kFirstStep);
  std::ranges::for_each(sums, expect_whole);
}

std::string crash_after(const std::vector<Push>& pushes) {
  RunningReducer reducer;
  reducer.sums_of(pushes, 1);
  return reducer.crash();
}

TEST(Reducer, RefusesMalformedPushes) {
  const std::vector<void (*)(Push&)> faults{
      [](Push& push) { push.lane_count = 0; },
      [](Push& push) { push.lane_count = 3; },
      [](Push& push) { push.lane_count = 2 * kLanes; },
      [](Push& push) { push.first_lane = 4; },
      [](Push& push) { push.first_lane = UINT32_MAX - 7; },
      [](Push& push) { push.owner = kOwners; },
      [](Push& push) { push.gradient.dense[0].values = {}; },
      [](Push& push) { push.gradient.dense[0].first = kDenseBlock; },
      [](Push& push) { push.gradient.dense.push_back(push.gradient.dense[0]); },
      [](Push& push) { push.last = false; },
      [](Push& push) { push.gradient.tables.clear(); },
      [](Push& push) { push.gradient.tables.emplace_back(); },
      [](Push& push) { push.gradient.tables[0].values = {}; }};
  for (size_t i = 0; i < faults.size(); ++i) {
    Push push = push_of({0, 8});
    faults[i](push);
    EXPECT_EQ(crash_after({push}), "a peer sent a gradient of the wrong size") << "fault " << i;
  }
  EXPECT_EQ(crash_after({push_of({0, 8}, kFirstStep + kWindow + 1)}),
            "a peer sent a gradient for a step that has not begun");
  EXPECT_EQ(crash_after({push_of({0, 8}), push_of({4, 4})}), "a peer sent a lane's gradient twice");
  EXPECT_EQ(crash_after({push_of({4, 4}), push_of({0, 8})}), "a peer sent a lane's gradient twice");
}

}  // namespace
}  // namespace lockstep
