#include <gtest/gtest.h>

#include "store/checkpoint/shard_file.h"
#include "store/gradient.h"
#include "store/model_file/model_file.h"
#include "tests/store/fixture.h"
#include "tests/support/scratch.h"

namespace lockstep {
namespace {

TEST_F(StoreTest, AnyNumberOfOwnersGoesOnFromACheckpointAlike) {
  const Shards three = trained(3);
  const checkpoint::Checkpoint saved = save(three, 2);
  const GradientMeasures measures = train(three, 2);
  const checkpoint::Checkpoint later = save(three, 3);
  ASSERT_NE(later.fingerprint, saved.fingerprint);
  for (const size_t owners : {1, 2, 5}) {
    SCOPED_TRACE(owners);
    EXPECT_EQ(save(trained(owners), 10).fingerprint, saved.fingerprint);
    const Shards shards = restored(owners, saved.folder);
    const checkpoint::Checkpoint again = save(shards, 11);
    EXPECT_EQ(again.fingerprint, saved.fingerprint);
    EXPECT_TRUE(model_bytes(again) == model_bytes(saved));
    const GradientMeasures measured = train(shards, 2);
    EXPECT_TRUE(measured.dense_squares == measures.dense_squares &&
                measured.table_squares == measures.table_squares);
    EXPECT_EQ(measured.fingerprint, measures.fingerprint);
    EXPECT_EQ(save(shards, 12).fingerprint, later.fingerprint);
  }
}

TEST_F(StoreTest, TheFolderKeepsTheLatestAndClearsDrafts) {
  const Shards shards = trained(1);
  EXPECT_FALSE(checkpoints_.latest_sound(warnings_));
  for (const std::uint64_t step : {0, 8, 9, 10, 10}) save(shards, step, 2);
  for (const char* name : {"step-011", "step-12x", "step-13", "notes", ".lockstep-drafts/11-0"})
    scratch_.write(std::string("checkpoints/") + name + "/file", "");
  EXPECT_EQ(checkpoints_.steps(), (std::vector<std::uint64_t>{9, 10}));
  const checkpoint::Checkpoint read = checkpoints_.read(10);
  EXPECT_EQ(read.progress.epoch_loss, 0.1);
  EXPECT_EQ(read.progress.updates, 2);
  EXPECT_EQ(read.data_digest, (Hash128{1, 2}));
  checkpoints_.clear_after(9);
  EXPECT_EQ(files_.list(scratch_.path("checkpoints")),
            (std::vector<std::string>{"notes", "step-011", "step-12x", "step-13", "step-9"}));
}

TEST_F(StoreTest, PruningKeepsTheBestStepThatAKeptCheckpointNames) {
  const Shards shards = trained(1);
  const std::pair<std::uint64_t, std::vector<std::uint64_t>> best_and_kept[] = {
      {1, {1}}, {1, {1, 2}}, {1, {1, 2, 3}}, {1, {1, 3, 4}}, {5, {1, 4, 5}}, {5, {5, 6}}, {5, {5, 6, 7}}};
  for (std::uint64_t step = 1; const auto& [best, kept] : best_and_kept) {
    save(shards, step, 2, checkpoint::ValidationRecord{{}, {step}, checkpoint::StepMetrics{best}});
    EXPECT_EQ(checkpoints_.steps(), kept) << step;
    ++step;
  }
}

TEST_F(StoreTest, ADamagedCheckpointIsPassedOverWithAWarning) {
  const Shards shards = trained(2);
  save(shards, 1);
  save(shards, 2);
  const auto expect_passed_over = [&](const std::string& name) {
    warnings_.clear();
    EXPECT_EQ(checkpoints_.latest_sound(warnings_).value_or(checkpoint::Checkpoint()).progress.step, 1);
    ASSERT_EQ(warnings_.size(), 1);
    expect_words(warnings_[0], name);
  };
  for (const std::string name :
       {"checkpoints/step-2/manifest.json", "checkpoints/step-2/shard-1.safetensors"}) {
    const std::string sound = scratch_.read(name);
    std::string flipped = sound;
    flipped[sound.size() / 2] ^= 1;
    for (const std::string& damaged :
         {flipped, sound.substr(0, sound.size() / 2), sound + "x", std::string(), std::string("[]")}) {
      scratch_.write(name, damaged);
      expect_passed_over(name);
    }
    files_.remove(scratch_.path(name));
    expect_passed_over(name);
    scratch_.write(name, sound);
  }
  files_.rename(scratch_.path("checkpoints/step-2"), scratch_.path("checkpoints/step-3"));
  expect_passed_over("another step");
}

// Headers are checked against each other, and one that is damaged may seem the sound one.
TEST_F(StoreTest, ADamagedHeaderIsBlamedOnItsOwnShard) {
  const checkpoint::Checkpoint checkpoint = save(trained(3), 1);
  for (size_t shard = 0; shard < 3; ++shard) {
    const std::string name = "checkpoints/step-1/shard-" + std::to_string(shard) + ".safetensors";
    const std::string sound = scratch_.read(name);
    const size_t slots = sound.find(R"("slots":")") + 9;
    const size_t first_range = sound.find_first_not_of(' ', sound.find("]}}") + 3);
    for (const size_t at : {slots, slots + tables::kSlots / 2, slots + tables::kSlots - 1, first_range + 2}) {
      std::string flipped = sound;
      flipped[at] ^= 1;
      scratch_.write(name, flipped);
      const auto restore = [&] {
        checkpoint::restore_shard(*empty_shard(), tables::SlotSet().set(), files_, checkpoint.folder,
                                  checkpoint.shards);
      };
      expect_words(error_of(restore), name);
      expect_words(error_of([&] { model_file::weights_of(files_, checkpoint, layout_); }), name);
    }
    scratch_.write(name, sound);
  }
}

TEST_F(StoreTest, ACheckpointFromALaterReleaseStopsAResume) {
  for (const std::uint64_t step : {1, 2}) save(trained(1), step);
  const std::string name = "checkpoints/step-2/manifest.json";
  scratch_.write(name, replaced(scratch_.read(name), "\"version\": 2", "\"version\": 9"));
  expect_words(error_of([&] { checkpoints_.latest_sound(warnings_); }), "use a newer Lockstep");
}

TEST_F(StoreTest, ShardsThatDoNotFitAreRefused) {
  const std::string folder = save(trained(3), 1).folder;
  const auto restore = [&](const char* kind) { return error_of([&] { restored(1, folder, kind); }); };
  expect_words(restore("sgd"), "not fit the optimizer");
  staleness_.steps = 1;
  expect_words(restore("adam"), "does not fit train.staleness");
  scratch_.write("checkpoints/step-1/shard-1.safetensors",
                 scratch_.read("checkpoints/step-1/shard-2.safetensors"));
  expect_words(restore("adam"), "do not hold each dense block once");
  files_.remove(checkpoint::shard_path(folder, 1));
  expect_words(restore("adam"), "shard-1.safetensors: error: there is no such file");
}

}  // namespace
}  // namespace lockstep
