#pragma once

#include <gtest/gtest.h>

#include "store/checkpoint/shard_file.h"
#include "store/gradient.h"
#include "store/model_file/model_file.h"
#include "store/model_file/weight_files.h"
#include "tests/support/scratch.h"

namespace lockstep {

using std::size_t;
using testing::error_of;
using Shards = std::vector<std::shared_ptr<Shard>>;

inline void expect_words(const std::string& message, const std::string& words) {
  EXPECT_NE(message.find(words), std::string::npos) << message << "\nlacks: " << words;
}

inline std::string replaced(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.find(from), from.size(), to);
}

// Four dense blocks, so that one of five owners has none, and two tables.
inline WeightLayout small_layout() {
  return {.parameters =
              {{.name = "hidden.weight", .shape = {3, 152}, .init_scale = 0.1F, .offset = 0, .size = 456},
               {.name = "output.weight", .shape = {1, 3}, .init_scale = 0.5F, .offset = 512, .size = 3},
               {.name = "output.bias", .shape = {1}, .offset = 768, .size = 1}},
          .dense_size = 4 * kDenseBlock,
          .tables = {{.name = "wide", .width = 1}, {.name = "deep", .width = 75, .init_scale = 0.05F}}};
}

inline float slope(std::uint64_t key) { return static_cast<float>(scatter(key) % 2001) / 1000 - 1; }

inline std::vector<std::uint64_t> ids_of_step(std::uint64_t step) {
  std::vector<std::uint64_t> ids{0, std::uint64_t{1} << 63, UINT64_MAX};
  for (std::uint64_t i = 1; i < 120; ++i) ids.push_back(i + 50 * step);
  return ids;
}

inline Array<std::uint64_t> held_ids(const Shard& shard, std::vector<std::uint64_t> ids) {
  std::erase_if(ids, [&](std::uint64_t id) { return !shard.held()[tables::slot_of(id)]; });
  return Array<std::uint64_t>::copy_of(ids);
}

// The shard's share of a gradient that depends only on the step.
inline ParameterSlice gradient_for(const Shard& shard, std::uint64_t step) {
  ParameterSlice gradient;
  for (const tables::DenseRange range : tables::dense_ranges(shard.held(), shard.setup().layout.dense_size)) {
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

inline GradientMeasures train(const Shards& shards, std::uint64_t step, bool skip = false) {
  GradientMeasures sum;
  for (const auto& shard : shards) {
    const ParameterSlice gradient = gradient_for(*shard, step);
    sum += measure_gradient(*cpu_kernels(), shard->setup().layout, gradient);
    shard->apply({&gradient, 1}, {.step = step, .update = step, .skip = skip});
  }
  return sum;
}

// Dealt out in short runs, as they lie after many moves.
inline tables::SlotSet slots_of(size_t owner, size_t owners) {
  tables::SlotSet slots;
  for (size_t slot = 0; slot < tables::kSlots; ++slot) slots[slot] = slot / 100 % owners == owner;
  return slots;
}

class StoreTest : public ::testing::Test {
 protected:
  std::shared_ptr<Shard> empty_shard(const char* kind = "adam") const {
    const optimizers::OptimizerSettings settings{.kind = kind, .rate = 0.1, .epsilon = 1e-8};
    return std::make_shared<Shard>(Shard::Setup{
        cpu_kernels(), layout_, 5, optimizers::Optimizer(settings, optimizers::WeightKind::kDense, 9),
        optimizers::Optimizer(settings, optimizers::WeightKind::kTable, 9), staleness_});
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
      checkpoint::restore_shard(*shards.emplace_back(empty_shard(kind)), slots_of(owner, owners), files_,
                                folder);
    return shards;
  }

  Shards trained(size_t owners) const {
    Shards shards = new_shards(owners);
    for (const std::uint64_t step : {0, 1}) train(shards, step);
    return shards;
  }

  checkpoint::Checkpoint save(const Shards& shards, std::uint64_t step, std::uint64_t keep = 100,
                              std::optional<checkpoint::ValidationRecord> validation = {}) const {
    checkpoint::Checkpoint checkpoint{
        checkpoints_.draft_folder(step, 0), {step, 2, 1, 0.1, 7}, "job", "model", {1, 2}, "cpu"};
    for (const auto& shard : shards) {
      const checkpoint::SavedShard saved =
          checkpoint::save_shard(*Snapshot::take(shard, shard->held()), files_, checkpoint.folder,
                                 checkpoint.shards.size(), shards.size());
      checkpoint.shards.push_back(saved.record);
      checkpoint.fingerprint += saved.fingerprint;
    }
    checkpoint.validation = std::move(validation);
    return checkpoints_.publish(checkpoint, keep);
  }

  std::string model_bytes(const checkpoint::Checkpoint& checkpoint) const {
    model_file::write_model_file(files_, model_file::weights_of(files_, checkpoint, layout_),
                                 scratch_.path("model"));
    return scratch_.read("model");
  }

  model_file::StoredWeights read_weights(const std::string& path) const {
    return model_file::weights_of(files_, model_file::WeightFiles(files_, path), layout_);
  }

  std::string error_of_model(const std::string& bytes) const {
    return error_of([&] { read_weights(scratch_.write("changed", bytes)); });
  }

  testing::Scratch scratch_;
  storage::Files& files_ = storage::real_files();
  checkpoint::CheckpointDir checkpoints_{files_, scratch_.path()};
  WeightLayout layout_ = small_layout();
  Staleness staleness_;
  std::vector<std::string> warnings_;
};

}  // namespace lockstep
