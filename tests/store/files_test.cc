#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <numeric>
#include <random>
#include <set>
#include <thread>

#include "store/checkpoint/shard_file.h"
#include "store/gradient.h"
#include "store/model_file/model_file.h"
#include "store/model_file/weight_files.h"
#include "tests/support/scratch.h"

namespace lockstep {
namespace {

using std::size_t;
using testing::error_of;
using Shards = std::vector<std::shared_ptr<Shard>>;

void expect_words(const std::string& message, const std::string& words) {
  EXPECT_NE(message.find(words), std::string::npos) << message << "\nlacks: " << words;
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.find(from), from.size(), to);
}

// Four dense blocks, so that one of five owners has none, and two tables.
WeightLayout small_layout() {
  return {.parameters =
              {{.name = "hidden.weight", .shape = {3, 152}, .init_scale = 0.1F, .offset = 0, .size = 456},
               {.name = "output.weight", .shape = {1, 3}, .init_scale = 0.5F, .offset = 512, .size = 3},
               {.name = "output.bias", .shape = {1}, .offset = 768, .size = 1}},
          .dense_size = 4 * kDenseBlock,
          .tables = {{.name = "wide", .width = 1}, {.name = "deep", .width = 75, .init_scale = 0.05F}}};
}

float slope(std::uint64_t key) { return static_cast<float>(scatter(key) % 2001) / 1000 - 1; }

std::vector<std::uint64_t> ids_of_step(std::uint64_t step) {
  std::vector<std::uint64_t> ids{0, std::uint64_t{1} << 63, UINT64_MAX};
  for (std::uint64_t i = 1; i < 120; ++i) ids.push_back(i + 50 * step);
  return ids;
}

Array<std::uint64_t> held_ids(const Shard& shard, std::vector<std::uint64_t> ids) {
  std::erase_if(ids, [&](std::uint64_t id) { return !shard.held()[slot_of(id)]; });
  return Array<std::uint64_t>::copy_of(ids);
}

// The shard's share of a gradient that depends only on the step.
ParameterSlice gradient_for(const Shard& shard, std::uint64_t step) {
  ParameterSlice gradient;
  for (const DenseRange range : dense_ranges(shard.held(), shard.setup().layout.dense_size)) {
    const DensePiece& piece =
        gradient.dense.emplace_back(DensePiece{range.first, Array<float>::allocate(range.size)});
    for (size_t i = 0; i < range.size; ++i) piece.values[i] = slope(step + range.first + i);
  }
  const Array<std::uint64_t> ids = held_ids(shard, ids_of_step(step));
  for (const TableSpec& table : shard.setup().layout.tables) {
    const auto rows = Array<float>::allocate(ids.size() * table.width);
    for (size_t i = 0; i < rows.size(); ++i) rows[i] = slope(step + ids[i / table.width] + i % table.width);
    gradient.tables.push_back({ids, rows});
  }
  return gradient;
}

GradientMeasures train(const Shards& shards, std::uint64_t step, bool skip = false) {
  GradientMeasures sum;
  for (const auto& shard : shards) {
    const ParameterSlice gradient = gradient_for(*shard, step);
    const GradientMeasures part = measure_gradient(*cpu_kernels(), shard->setup().layout, gradient, true);
    sum.dense_squares += part.dense_squares;
    sum.table_squares += part.table_squares;
    sum.fingerprint += part.fingerprint;
    shard->apply({&gradient, 1}, {.step = step, .update = step, .skip = skip});
  }
  return sum;
}

// Every weight that the first steps touch, as the shards give it: dense ones by place, and rows by id.
std::map<std::pair<size_t, std::uint64_t>, std::vector<float>> all_weights(const Shards& shards, size_t age) {
  std::map<std::pair<size_t, std::uint64_t>, std::vector<float>> weights;
  std::vector<std::uint64_t> all_ids(600);
  std::iota(all_ids.begin(), all_ids.end(), UINT64_MAX);
  for (const auto& shard : shards) {
    const WeightLayout& layout = shard->setup().layout;
    for (const DenseRange range : dense_ranges(shard->held(), layout.dense_size)) {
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

// Dealt out in short runs, as they lie after many moves.
SlotSet slots_of(size_t owner, size_t owners) {
  SlotSet slots;
  for (size_t slot = 0; slot < kSlots; ++slot) slots[slot] = slot / 100 % owners == owner;
  return slots;
}

class StoreTest : public ::testing::Test {
 protected:
  std::shared_ptr<Shard> empty_shard(const char* kind = "adam") const {
    const OptimizerSettings settings{.kind = kind, .rate = 0.1, .epsilon = 1e-8};
    return std::make_shared<Shard>(Shard::Setup{cpu_kernels(), layout_, 5,
                                                Optimizer(settings, WeightKind::kDense, 9),
                                                Optimizer(settings, WeightKind::kTable, 9), staleness_});
  }

  Shards new_shards(size_t owners) const {
    Shards shards;
    for (size_t owner = 0; owner < owners; ++owner)
      shards.emplace_back(empty_shard())->seed(slots_of(owner, owners));
    return shards;
  }

  Shards restored(size_t owners, const std::string& folder, const char* kind = "adam") const {
    Shards shards;
    for (size_t owner = 0; owner < owners; ++owner)
      restore_shard(*shards.emplace_back(empty_shard(kind)), slots_of(owner, owners), files_, folder);
    return shards;
  }

  Shards trained(size_t owners) const {
    Shards shards = new_shards(owners);
    for (const std::uint64_t step : {0, 1}) train(shards, step);
    return shards;
  }

  Checkpoint save(const Shards& shards, std::uint64_t step, std::uint64_t keep = 100,
                  std::optional<ValidationRecord> validation = {}) const {
    Checkpoint checkpoint{shelf_.draft_folder(step, 0), {step, 2, 1, 0.1, 7}, "job", "model", {1, 2}, "cpu"};
    for (const auto& shard : shards) {
      const SavedShard saved = save_shard(*Snapshot::take(shard, shard->held()), files_, checkpoint.folder,
                                          checkpoint.shards.size(), shards.size());
      checkpoint.shards.push_back(saved.record);
      checkpoint.fingerprint += saved.fingerprint;
    }
    checkpoint.validation = std::move(validation);
    return shelf_.publish(checkpoint, keep);
  }

  std::string model_bytes(const Checkpoint& checkpoint) const {
    write_model_file(files_, weights_of(files_, checkpoint, layout_), scratch_.path("model"));
    return scratch_.read("model");
  }

  StoredWeights read_weights(const std::string& path) const {
    return weights_of(files_, WeightFiles(files_, path), layout_);
  }

  std::string error_of_model(const std::string& bytes) const {
    return error_of([&] { read_weights(scratch_.write("changed", bytes)); });
  }

  testing::Scratch scratch_;
  Files& files_ = real_files();
  CheckpointDir shelf_{files_, scratch_.path()};
  WeightLayout layout_ = small_layout();
  Staleness staleness_;
  std::vector<std::string> warnings_;
};

TEST_F(StoreTest, AnyNumberOfOwnersGoesOnFromACheckpointAlike) {
  const Shards three = trained(3);
  const Checkpoint saved = save(three, 2);
  const GradientMeasures measures = train(three, 2);
  const Checkpoint later = save(three, 3);
  ASSERT_NE(later.fingerprint, saved.fingerprint);
  for (const size_t owners : {1, 2, 5}) {
    SCOPED_TRACE(owners);
    EXPECT_EQ(save(trained(owners), 10).fingerprint, saved.fingerprint);
    const Shards shards = restored(owners, saved.folder);
    const Checkpoint again = save(shards, 11);
    EXPECT_EQ(again.fingerprint, saved.fingerprint);
    EXPECT_TRUE(model_bytes(again) == model_bytes(saved));
    const GradientMeasures measured = train(shards, 2);
    EXPECT_TRUE(measured.dense_squares == measures.dense_squares &&
                measured.table_squares == measures.table_squares);
    EXPECT_EQ(measured.fingerprint, measures.fingerprint);
    EXPECT_EQ(save(shards, 12).fingerprint, later.fingerprint);
  }
}

TEST_F(StoreTest, AStepsFingerprintShowsOneBitOrOneId) {
  const ParameterSlice gradient = gradient_for(*new_shards(1)[0], 0);
  const auto fingerprint = [&] {
    return measure_gradient(*cpu_kernels(), layout_, gradient, true).fingerprint.hex();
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
      const SlotSet moving = shards[0]->held() & slots_of(0, 4);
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
    const SlotSet moving = from.held() & ~slots_of(step % 3, 3 + step);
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
    const ShardRecord undisturbed = save(shards, step).shards[0];
    const std::shared_ptr<Snapshot> snapshot = Snapshot::take(shards[0], shards[0]->held());
    if (step % 2 == 0) train(shards, step);
    std::thread trainer([&] {
      for (const std::uint64_t later : {step + 1, step + 2}) train(shards, later);
    });
    const SavedShard saved = save_shard(*snapshot, files_, scratch_.path("during"), 0, 1);
    trainer.join();
    ASSERT_EQ(saved.record.checksum, undisturbed.checksum) << step;
  }
  const std::shared_ptr<Snapshot> overtaken = Snapshot::take(shards[0], shards[0]->held());
  shards[0]->keep_only(slots_of(0, 2));
  expect_words(error_of([&] { save_shard(*overtaken, files_, scratch_.path("during"), 0, 1); }), "moved on");
}

TEST_F(StoreTest, AModelFileHoldsTheWeightsThatWereTrained) {
  model_bytes(save(trained(3), 2));
  const StoredWeights model = read_weights(scratch_.path("model"));
  const Shards one = trained(1);
  for (const Parameter& parameter : layout_.parameters) {
    EXPECT_TRUE(std::ranges::equal(model.dense().slice(parameter.offset, parameter.size),
                                   one[0]->dense_weights({parameter.offset, parameter.size})));
  }
  std::set<std::uint64_t> ids;
  for (const std::uint64_t step : {0, 1}) std::ranges::copy(ids_of_step(step), std::inserter(ids, ids.end()));
  const auto stored_ids = Array<std::uint64_t>::allocate(model.tables[1].size());
  std::vector<float> rows(stored_ids.size() * layout_.tables[1].width);
  StoredTable::Reader(model.tables[1]).read(stored_ids.span(), rows.data());
  ASSERT_TRUE(std::ranges::equal(stored_ids, ids));
  EXPECT_TRUE(std::ranges::equal(rows, one[0]->rows(1, stored_ids)));
  EXPECT_EQ(model.tables[1].find(UINT64_MAX)[layout_.tables[1].width - 1], rows.back());
  EXPECT_EQ(model.tables[1].find(1000), nullptr);
}

TEST_F(StoreTest, TheShelfKeepsTheLatestAndClearsDrafts) {
  const Shards shards = trained(1);
  EXPECT_FALSE(shelf_.latest_sound(warnings_));
  for (const std::uint64_t step : {0, 8, 9, 10, 10}) save(shards, step, 2);
  for (const char* name : {"step-011", "step-12x", "step-13", "notes", ".lockstep-drafts/11-0"})
    scratch_.write(std::string("checkpoints/") + name + "/file", "");
  EXPECT_EQ(shelf_.steps(), (std::vector<std::uint64_t>{9, 10}));
  const Checkpoint read = shelf_.read(10);
  EXPECT_EQ(read.progress.epoch_loss, 0.1);
  EXPECT_EQ(read.progress.updates, 2);
  EXPECT_EQ(read.data_digest, (Hash128{1, 2}));
  shelf_.clear_after(9);
  EXPECT_EQ(files_.list(scratch_.path("checkpoints")),
            (std::vector<std::string>{"notes", "step-011", "step-12x", "step-13", "step-9"}));
}

TEST_F(StoreTest, PruningKeepsTheBestStepThatAKeptCheckpointNames) {
  const Shards shards = trained(1);
  const std::pair<std::uint64_t, std::vector<std::uint64_t>> best_and_kept[] = {
      {1, {1}}, {1, {1, 2}}, {1, {1, 2, 3}}, {1, {1, 3, 4}}, {5, {1, 4, 5}}, {5, {5, 6}}, {5, {5, 6, 7}}};
  for (std::uint64_t step = 1; const auto& [best, kept] : best_and_kept) {
    save(shards, step, 2, ValidationRecord{{}, {step}, StepMetrics{best}});
    EXPECT_EQ(shelf_.steps(), kept) << step;
    ++step;
  }
}

TEST_F(StoreTest, ADamagedCheckpointIsPassedOverWithAWarning) {
  const Shards shards = trained(2);
  save(shards, 1);
  save(shards, 2);
  const auto expect_passed_over = [&](const std::string& name) {
    warnings_.clear();
    EXPECT_EQ(shelf_.latest_sound(warnings_).value_or(Checkpoint()).progress.step, 1);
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
  const Checkpoint checkpoint = save(trained(3), 1);
  for (size_t shard = 0; shard < 3; ++shard) {
    const std::string name = "checkpoints/step-1/shard-" + std::to_string(shard) + ".safetensors";
    const std::string sound = scratch_.read(name);
    const size_t slots = sound.find(R"("slots":")") + 9;
    const size_t first_range = sound.find_first_not_of(' ', sound.find("]}}") + 3);
    for (const size_t at : {slots, slots + kSlots / 2, slots + kSlots - 1, first_range + 2}) {
      std::string flipped = sound;
      flipped[at] ^= 1;
      scratch_.write(name, flipped);
      const auto restore = [&] {
        restore_shard(*empty_shard(), SlotSet().set(), files_, checkpoint.folder, checkpoint.shards);
      };
      expect_words(error_of(restore), name);
      expect_words(error_of([&] { weights_of(files_, checkpoint, layout_); }), name);
    }
    scratch_.write(name, sound);
  }
}

TEST_F(StoreTest, ACheckpointFromALaterReleaseStopsAResume) {
  for (const std::uint64_t step : {1, 2}) save(trained(1), step);
  const std::string name = "checkpoints/step-2/manifest.json";
  scratch_.write(name, replaced(scratch_.read(name), "\"version\": 2", "\"version\": 9"));
  expect_words(error_of([&] { shelf_.latest_sound(warnings_); }), "use a newer Lockstep");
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
  files_.remove(shard_path(folder, 1));
  expect_words(restore("adam"), "shard-1.safetensors: error: there is no such file");
}

TEST_F(StoreTest, AnyChangedByteOfAModelIsFound) {
  const std::string sound = model_bytes(save(trained(1), 1));
  // A change in the checksum's own name leaves the model as it was, but without one.
  const size_t name = sound.find(kChecksumKey);
  for (size_t at = 0; at < sound.size(); at += at < 200 ? 1 : 97) {
    if (at >= name && at < name + std::strlen(kChecksumKey)) continue;
    std::string changed = sound;
    changed[at] ^= 1;
    EXPECT_NE(error_of_model(changed), "no error") << at;
  }
}

std::string without_checksum(const std::string& model) { return replaced(model, ".checksum", ".unsummed"); }

TEST_F(StoreTest, BadModelFilesAreNamed) {
  const std::string sound = without_checksum(model_bytes(save(trained(1), 1)));
  EXPECT_EQ(error_of_model(sound), "no error");
  for (const size_t size : {size_t{0}, size_t{7}, size_t{100}, sound.size() / 2, sound.size() - 1})
    expect_words(error_of_model(sound.substr(0, size)), "changed: error: the file is damaged");
  expect_words(error_of_model(replaced(sound, R"(version":"2")", R"(version":"9")")), "use a newer Lockstep");
  expect_words(error_of_model(replaced(sound, "deep.rows", "deep.cows")), "lacks the tensor \"deep.rows\"");
  expect_words(error_of_model(replaced(sound, "[3,152]", "[152,3]")), "is not F32 of shape [3, 152]");
  expect_words(error_of_model(replaced(sound, std::string(8, '\xff'), std::string(8, '\0'))),
               "does not ascend");
  expect_words(error_of_model(scratch_.read("checkpoints/step-1/shard-0.safetensors")), "not a model file");
  expect_words(error_of([&] { read_weights(scratch_.path("none")); }), "there is no such file");
}

// Changes a few bytes of the header, or makes one of its numbers extreme.
std::string mutated(const std::string& file, unsigned seed) {
  constexpr std::string_view kLetters = "0123456789\"\\{}[],:-e.\xff";
  constexpr std::array kNumbers{
      "0", "-1", "1e300", "4294967296", "4611686018427387904", "18446744073709551615", "null"};
  std::mt19937 random(seed);
  std::uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof length);
  std::string header = file.substr(sizeof length, length);
  const std::string data = file.substr(sizeof length + length);
  for (size_t changes = 1 + random() % 2; changes > 0; --changes) {
    const size_t at = random() % header.size();
    const size_t digit = header.find_first_of("0123456789", at);
    if (seed % 2 == 0 || digit == std::string::npos) {
      header[at] = kLetters[random() % kLetters.size()];
    } else {
      header.replace(digit, header.find_first_not_of("0123456789", digit) - digit,
                     kNumbers[random() % kNumbers.size()]);
    }
  }
  header.resize(round_up(header.size(), sizeof length), ' ');
  length = seed % 50 == 0 ? std::uint64_t{random()} << (random() % 33) : header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

// Any exception but an Error fails the test.
TEST_F(StoreTest, AMutatedHeaderIsReadOrRefused) {
  const Checkpoint checkpoint = save(trained(1), 1);
  const std::string model = without_checksum(model_bytes(checkpoint));
  const std::string shard_name = "checkpoints/step-1/shard-0.safetensors";
  const std::string shard = scratch_.read(shard_name);
  size_t refused = 0;
  for (unsigned seed = 0; seed < 1000; ++seed) {
    scratch_.write(shard_name, mutated(shard, seed));
    for (const std::string& message :
         {error_of_model(mutated(model, seed)), error_of([&] { restored(1, checkpoint.folder); })}) {
      refused += message == "no error" ? 0 : 1;
      EXPECT_TRUE(message == "no error" || message.starts_with(scratch_.path())) << seed << ": " << message;
    }
  }
  EXPECT_GT(refused, 1500);
}

}  // namespace
}  // namespace lockstep
