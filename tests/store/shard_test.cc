#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <set>
#include <thread>

#include "store/checkpoint/shard_file.h"
#include "store/gradient.h"
#include "tests/store/fixture.h"
#include "tests/support/scratch.h"

namespace lockstep {
namespace {

// Every weight that the first steps touch, as the shards give it: dense ones by place, and rows by id.
std::map<std::pair<size_t, std::uint64_t>, std::vector<float>> all_weights(const Shards& shards, size_t age) {
  std::map<std::pair<size_t, std::uint64_t>, std::vector<float>> weights;
  std::vector<std::uint64_t> all_ids(600);
  std::iota(all_ids.begin(), all_ids.end(), UINT64_MAX);
  for (const auto& shard : shards) {
    const WeightLayout& layout = shard->setup().layout;
    for (const tables::DenseRange range : tables::dense_ranges(shard->held(), layout.dense_size)) {
      const Array<float> dense = shard->dense_weights(range, age);
      for (size_t i = 0; i < range.size; ++i) weights[{layout.tables.size(), range.first + i}] = {dense[i]};
    }
    const Array<std::uint64_t> ids = held_ids(*shard, all_ids);
    for (size_t t = 0; t < layout.tables.size(); ++t) {
      const Array<float> rows = shard->rows(t, ids, age);
      const size_t width = layout.tables[t].width;
      for (size_t i = 0; i < ids.size(); ++i)
        weights[{t, ids[i]}].assign(&rows[i * width], &rows[i * width] + width);
    }
  }
  return weights;
}

TEST_F(StoreTest, AStepsFingerprintShowsOneBitOrOneId) {
  const ParameterSlice gradient = gradient_for(*new_shards(1)[0], 0);
  const auto fingerprint = [&] {
    return measure_gradient(*cpu_kernels(), layout_, gradient).fingerprint.hex();
  };
  std::set<std::string> seen{fingerprint()};
  gradient.dense[0].values[300] = std::nextafter(gradient.dense[0].values[300], 2.0F);
  seen.insert(fingerprint());
  gradient.tables[1].values[80] *= -1;
  seen.insert(fingerprint());
  std::swap(gradient.tables[0].ids[0], gradient.tables[0].ids[1]);
  seen.insert(fingerprint());
  EXPECT_EQ(seen.size(), 4);
}

TEST_F(StoreTest, OldWeightsSurviveCommitsSkipsCheckpointsAndMoves) {
  staleness_.steps = 3;
  Shards shards = new_shards(3);
  std::vector history(staleness_.steps + 1, all_weights(shards, 0));
  for (std::uint64_t step = 0; step < 8; ++step) {
    train(shards, step, step == 3);
    history.push_back(all_weights(shards, 0));
    EXPECT_EQ(history.back() == history[history.size() - 2], step == 3);
    if (step % 3 == 1) shards = restored(2 + step % 4, save(shards, step).folder);
    if (step % 3 == 2) {
      const tables::SlotSet moving = shards[0]->held() & slots_of(0, 4);
      shards[1]->unpack(moving, shards[0]->pack(moving));
      shards[1]->keep_only(shards[1]->held());
      shards[0]->keep_only(shards[0]->held() & ~moving);
    }
    for (size_t age = 0; age <= staleness_.steps; ++age)
      ASSERT_TRUE(all_weights(shards, age) == history[history.size() - 1 - age]) << step << ", age " << age;
  }
}

TEST_F(StoreTest, SlotsThatLeaveAndReturnTrainAlike) {
  const Shards still = trained(1);
  const Shards moved = trained(2);
  for (std::uint64_t step = 2; step < 8; ++step) {
    Shard& from = *moved[step % 2];
    Shard& to = *moved[1 - step % 2];
    const tables::SlotSet moving = from.held() & ~slots_of(step % 3, 3 + step);
    to.unpack(moving, from.pack(moving));
    to.keep_only(to.held());
    from.keep_only(from.held() & ~moving);
    train(moved, step);
    train(still, step);
    ASSERT_EQ(save(moved, step).fingerprint, save(still, step).fingerprint) << step;
  }
  Shard::Contents short_rows = moved[0]->pack(moved[0]->held());
  short_rows.state.tables[1].values = {};
  expect_words(error_of([&] { empty_shard()->unpack(moved[0]->held(), short_rows); }), "do not fit the job");
}

TEST_F(StoreTest, ASnapshotIsWrittenAsItWasTakenWhileCommitsGoOn) {
  staleness_.steps = 1;
  const Shards shards = trained(1);
  for (std::uint64_t step = 2; step < 62; step += 3) {
    const checkpoint::ShardRecord undisturbed = save(shards, step).shards[0];
    const std::shared_ptr<Snapshot> snapshot = Snapshot::take(shards[0], shards[0]->held());
    if (step % 2 == 0) train(shards, step);
    std::thread trainer([&] {
      for (const std::uint64_t later : {step + 1, step + 2}) train(shards, later);
    });
    const checkpoint::SavedShard saved =
        checkpoint::save_shard(*snapshot, files_, scratch_.path("during"), 0, 1);
    trainer.join();
    ASSERT_EQ(saved.record.checksum, undisturbed.checksum) << step;
  }
  const std::shared_ptr<Snapshot> overtaken = Snapshot::take(shards[0], shards[0]->held());
  shards[0]->keep_only(slots_of(0, 2));
  expect_words(error_of([&] { checkpoint::save_shard(*overtaken, files_, scratch_.path("during"), 0, 1); }),
               "moved on");
}

TEST_F(StoreTest, ASnapshotKeepsTheRowsOfTablesThatAreCleared) {
  const Shards shards = trained(1);
  const checkpoint::ShardRecord undisturbed = save(shards, 2).shards[0];
  const std::shared_ptr<Snapshot> snapshot = Snapshot::take(shards[0], shards[0]->held());
  shards[0]->clear_tables();
  EXPECT_EQ(shards[0]->table(0).size(), 0);
  train(shards, 2);
  EXPECT_EQ(checkpoint::save_shard(*snapshot, files_, scratch_.path("during"), 0, 1).record.checksum,
            undisturbed.checksum);
}

}  // namespace
}  // namespace lockstep
