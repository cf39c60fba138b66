#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>
#include <thread>

#include "store/checkpoint/shard_file.h"
#include "store/gradient.h"
#include "tests/ops/kernels/cuda_on_host.h"
#include "tests/store/tables/crowded_ids.h"
#include "tests/support/scratch.h"

namespace lockstep {
namespace {

using ::testing::HasSubstr;
using Counts = std::map<std::uint64_t, std::uint32_t>;
using Holders = std::vector<std::shared_ptr<Shard>>;

constexpr std::size_t kBoundedWidth = 3;

// The value is a row's updates since it was added, or a waiting id's count.
struct Kept {
  std::uint32_t value = 0;
  std::uint32_t age = 0;

  bool operator==(const Kept&) const = default;
};

using Roll = std::map<std::uint64_t, Kept>;

class PlainTable {
 public:
  explicit PlainTable(tables::TableOptions bounds) : bounds_(bounds) {}

  Roll rows;
  Roll waiting;

  void step(Counts seen) {
    Counts asking;
    for (auto& [id, count] : seen) {
      count += waiting.contains(id) ? waiting[id].value : 0;
      if (rows.contains(id) || count >= bounds_.min_count) asking[id] = count;
    }
    keep_best(rows, asking, bounds_.max_rows);
    for (auto& [id, row] : rows) {
      row.value += seen.erase(id);
      waiting.erase(id);
    }
    if (bounds_.min_count <= 1) return;
    keep_best(waiting, seen, bounds_.max_counted);
    for (auto& [id, kept] : waiting) kept.value = seen.contains(id) ? seen[id] : kept.value;
  }

 private:
  void keep_best(Roll& roll, const Counts& seen, std::uint64_t most) const {
    std::vector<std::pair<std::tuple<std::uint32_t, bool, std::uint32_t, std::uint64_t>, std::uint64_t>>
        ranked;
    for (auto& [id, kept] : roll) {
      if (!seen.contains(id)) ranked.push_back({{++kept.age, false, 0, ~scatter(id)}, id});
    }
    for (const auto& [id, count] : seen) {
      ranked.push_back({{0, !roll.contains(id), ~count, scatter(id)}, id});
      roll[id].age = 0;
    }
    std::ranges::sort(ranked);
    std::map<std::size_t, std::uint64_t> taken;
    for (const auto& [rank, id] : ranked) {
      const bool expired = bounds_.expire_after > 0 && roll[id].age >= bounds_.expire_after;
      const bool fits =
          most == 0 || taken[tables::slot_of(id)]++ * tables::kSlots + tables::slot_of(id) < most;
      if (expired || !fits) roll.erase(id);
    }
  }

  tables::TableOptions bounds_;
};

tables::SlotSet share_of(std::size_t holder, std::size_t holders) {
  tables::SlotSet slots;
  for (std::size_t slot = 0; slot < tables::kSlots; ++slot)
    slots[slot] = slot * holders / tables::kSlots == holder;
  return slots;
}

// With the index on the host, and with a GPU's.
class Bounds : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cuda" && cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
    if (GetParam() != "cpu")
      kernels_ = GetParam() == "cuda" ? cuda_kernels(open_cuda(0)) : testing::cuda_kernels_on_host();
  }

  // SGD with a momentum of 1 counts a row's updates in its state.
  std::shared_ptr<Shard> empty_holder() const {
    const optimizers::OptimizerSettings settings{.kind = "sgd", .rate = 1, .momentum = 1};
    return std::make_shared<Shard>(
        Shard::Setup{kernels_,
                     {.tables = {{"rows", kBoundedWidth, 0.5F}}},
                     5,
                     optimizers::Optimizer(settings, optimizers::WeightKind::kDense, 9),
                     optimizers::Optimizer(settings, optimizers::WeightKind::kTable, 9),
                     staleness_,
                     bounds_});
  }

  Holders new_holders(std::size_t count) const {
    Holders holders;
    for (std::size_t i = 0; i < count; ++i) holders.emplace_back(empty_holder())->seed(share_of(i, count));
    return holders;
  }

  // As a holder of copies has it, the gradient comes in two parts.
  void commit(const Holders& holders, const Counts& seen) {
    std::vector<std::pair<std::uint64_t, std::uint32_t>> shuffled(seen.begin(), seen.end());
    std::ranges::shuffle(shuffled, random_);
    const TableRows all{Array<std::uint64_t>::allocate(seen.size()),
                        Array<float>::filled(seen.size() * kBoundedWidth, 1),
                        Array<std::uint32_t>::allocate(seen.size())};
    for (std::size_t i = 0; i < shuffled.size(); ++i) std::tie(all.ids[i], all.counts[i]) = shuffled[i];
    for (const auto& holder : holders) {
      const auto half = [&](std::size_t which) {
        return uploaded(kernels_->device(),
                        {{}, {rows_in(*cpu_kernels(), all, holder->held() & share_of(which, 2))}});
      };
      const std::array parts{half(1), half(0)};
      holder->apply(parts, {});
    }
  }

  Counts random_step() {
    Counts seen;
    for (std::size_t left = random_() % 60; left > 0; --left)
      ++seen[ids_[random_() % (1 + random_() % ids_.size())]];
    return seen;
  }

  static std::pair<Roll, Roll> rolls_of(const Holders& holders) {
    std::pair<Roll, Roll> rolls;
    for (const auto& holder : holders) {
      const Shard::Contents contents = holder->pack(holder->held());
      const TableRows& rows = contents.state.tables[0];
      for (std::size_t i = 0; i < rows.ids.size(); ++i) {
        rolls.first[rows.ids[i]] = {static_cast<std::uint32_t>(rows.values[(2 * i + 1) * kBoundedWidth]),
                                    rows.ages.empty() ? 0 : rows.ages[i]};
      }
      for (const TableRows& waiting : contents.waiting) {
        for (std::size_t i = 0; i < waiting.ids.size(); ++i)
          rolls.second[waiting.ids[i]] = {waiting.counts[i], waiting.ages[i]};
      }
    }
    return rolls;
  }

  std::map<std::uint64_t, float> first_weights(const Holders& holders, std::size_t age) const {
    std::map<std::uint64_t, float> weights;
    for (const auto& holder : holders) {
      const Array<float> rows = holder->rows_on_host(0, Array<std::uint64_t>::copy_of(ids_), age);
      for (std::size_t i = 0; i < ids_.size(); ++i) {
        if (holder->held()[tables::slot_of(ids_[i])]) weights[ids_[i]] = rows[i * kBoundedWidth];
      }
    }
    return weights;
  }

  Hash128 save_all(const Holders& holders) {
    Hash128 fingerprint;
    records_.clear();
    for (const auto& holder : holders) {
      const checkpoint::SavedShard saved =
          checkpoint::save_shard(*Snapshot::take(holder, holder->held()), storage::real_files(),
                                 scratch_.path(), records_.size(), holders.size());
      records_.push_back(saved.record);
      fingerprint += saved.fingerprint;
    }
    return fingerprint;
  }

  std::shared_ptr<Shard> load(const tables::SlotSet& slots) const {
    std::shared_ptr<Shard> holder = empty_holder();
    checkpoint::restore_shard(*holder, slots, storage::real_files(), scratch_.path(), records_);
    return holder;
  }

  // Through a checkpoint, or by moving half of one holder's slots to another.
  void regroup(Holders& holders, bool by_checkpoint) {
    if (by_checkpoint) {
      save_all(holders);
      holders.resize(2 + random_() % 2);
      for (std::size_t i = 0; i < holders.size(); ++i) holders[i] = load(share_of(i, holders.size()));
      return;
    }
    std::ranges::shuffle(holders, random_);
    tables::SlotSet moving;
    for (const std::uint16_t slot : tables::slot_list(holders[0]->held())) moving[slot] = random_() % 2 == 0;
    holders[1]->unpack(moving, holders[0]->pack(moving));
    holders[1]->keep_only(holders[1]->held());
    holders[0]->keep_only(holders[0]->held() & ~moving);
  }

  std::shared_ptr<Kernels> kernels_ = cpu_kernels();
  testing::Scratch scratch_;
  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  std::vector<std::uint64_t> ids_ = crowded_ids();
  std::vector<checkpoint::ShardRecord> records_;
  tables::TableOptions bounds_;
  Staleness staleness_;
};

INSTANTIATE_TEST_SUITE_P(, Bounds, ::testing::Values("cpu", "cuda_on_host", "cuda"),
                         [](const auto& each) { return each.param; });

TEST_P(Bounds, FollowThePlainRulesThroughMovesCheckpointsAndStaleness) {
  staleness_.steps = 2;
  for (unsigned kind = 1; kind < 16; ++kind) {
    SCOPED_TRACE(kind);
    bounds_ = {.min_count = (kind & 1U) != 0 ? 3U : 0U,
               .expire_after = (kind & 2U) != 0 ? 1 + kind / 4 : 0,
               .max_rows = (kind & 4U) != 0 ? 4 * tables::kSlots + 1 : 0,
               .max_counted = (kind & 8U) != 0 ? 3 * tables::kSlots + 1 : 0};
    PlainTable plain(bounds_);
    const Holders still = new_holders(1);
    Holders moved = new_holders(3);
    std::vector history(staleness_.steps + 1, first_weights(still, 0));
    for (int step = 0; step < 60; ++step) {
      const Counts seen = random_step();
      plain.step(seen);
      commit(still, seen);
      commit(moved, seen);
      if (step % 5 == 4) regroup(moved, step % 20 == 9);
      Roll expected = plain.rows;
      for (auto& [id, row] : expected) row.age = still[0]->table(0).keeps_ages() ? row.age : 0;
      ASSERT_TRUE(rolls_of(still) == std::pair(expected, plain.waiting)) << step;
      ASSERT_TRUE(rolls_of(moved) == std::pair(expected, plain.waiting)) << step;
      history.push_back(first_weights(still, 0));
      for (std::size_t age = 0; age <= staleness_.steps; ++age)
        ASSERT_EQ(first_weights(moved, age), history[history.size() - 1 - age]) << step << ", age " << age;
    }
    EXPECT_EQ(save_all(moved), save_all(still));
  }
}

TEST_P(Bounds, AnIdReadsAsZerosUntilItIsAdmittedAndStartsAfreshWhenItReturns) {
  const float start = first_weights(new_holders(1), 0).at(UINT64_MAX);
  bounds_ = {.min_count = 3, .expire_after = 2};
  const Holders holders = new_holders(1);
  std::vector<float> weights;
  for (const std::uint32_t count : {1, 1, 1, 0, 1, 0, 0, 2, 0, 0, 1, 2}) {
    commit(holders, count > 0 ? Counts{{UINT64_MAX, count}} : Counts());
    weights.push_back(first_weights(holders, 0).at(UINT64_MAX));
  }
  const float once = start - 1;
  EXPECT_THAT(weights, ::testing::ElementsAre(0, 0, once, once, once - 2, once - 2, 0, 0, 0, 0, 0, once));
}

TEST_P(Bounds, EndlessNewIdsTakeBoundedMemory) {
  bounds_ = {.min_count = 2, .max_rows = 3000, .max_counted = 2000};
  const Holders holders = new_holders(1);
  for (std::uint64_t step = 0; step < 40; ++step) {
    Counts seen;
    for (std::uint64_t id = 1000 * step; id < 1000 * step + 1000; ++id) seen[id] = 1 + id % 2;
    commit(holders, seen);
  }
  EXPECT_EQ(holders[0]->table(0).size(), 3000);
  EXPECT_EQ(holders[0]->table(0).index().numbers(), 3000);
  EXPECT_EQ(rolls_of(holders).second.size(), 2000);
}

TEST_P(Bounds, RowsThatComeFromALargerTableAreCutAtTheFirstStep) {
  const Holders large = new_holders(1);
  Counts all;
  for (const std::uint64_t id : ids_) all[id] = 1;
  commit(large, all);
  bounds_.max_rows = 2 * tables::kSlots;
  const Holders small = new_holders(1);
  small[0]->add_rows(0, large[0]->pack(large[0]->held()).state.tables[0]);
  commit(small, all);
  for (const std::uint64_t id : ids_) EXPECT_EQ(small[0]->table(0).index().size_of(tables::slot_of(id)), 2);
}

TEST_P(Bounds, ASnapshotKeepsWhatLaterCommitsDrop) {
  bounds_ = {.min_count = 2, .expire_after = 3, .max_rows = 5 * tables::kSlots};
  const Holders holders = new_holders(1);
  for (int round = 0; round < 20; ++round) {
    const Hash128 undisturbed = save_all(holders);
    const std::shared_ptr<Snapshot> snapshot = Snapshot::take(holders[0], holders[0]->held());
    for (int step = 0; step < round % 5; ++step) commit(holders, random_step());
    std::thread trainer([&] {
      for (int step = 0; step < 5; ++step) commit(holders, random_step());
    });
    const checkpoint::SavedShard saved =
        checkpoint::save_shard(*snapshot, storage::real_files(), scratch_.path("during"), 0, 1);
    trainer.join();
    ASSERT_EQ(saved.fingerprint, undisturbed) << round;
    ASSERT_EQ(saved.record.checksum, records_[0].checksum) << round;
  }
}

TEST_P(Bounds, TheFingerprintShowsAnAgeOrACount) {
  bounds_ = {.min_count = 5, .expire_after = 9};
  std::set<std::string> fingerprints;
  for (const std::vector<Counts>& steps : std::vector<std::vector<Counts>>{
           {{{0, 5}}}, {{{0, 5}}, {}}, {{{0, 5}, {1, 1}}}, {{{0, 5}, {1, 2}}}, {{{1, 2}}, {{0, 5}}}}) {
    const Holders holders = new_holders(1);
    for (const Counts& seen : steps) commit(holders, seen);
    EXPECT_TRUE(fingerprints.insert(save_all(holders).hex()).second) << fingerprints.size();
  }
}

TEST_P(Bounds, ALoaderChecksEveryByteOfTheFilesThatItNeedsAndNoOthers) {
  bounds_ = {.min_count = 2, .expire_after = 9};
  staleness_.steps = 1;
  const Holders holders = new_holders(2);
  for (int step = 0; step < 3; ++step) commit(holders, random_step());
  save_all(holders);
  const std::string sound = scratch_.read("shard-1.safetensors");
  const auto error_in_loading = [&](std::size_t holder) {
    return testing::error_of([&] { load(share_of(holder, 2)); });
  };
  for (std::size_t at = 0; at < sound.size(); at += 7) {
    std::string flipped = sound;
    flipped[at] ^= 1;
    scratch_.write("shard-1.safetensors", flipped);
    ASSERT_THAT(error_in_loading(1), HasSubstr("shard-1.safetensors: error: ")) << at;
  }
  EXPECT_THAT(error_in_loading(1), HasSubstr("does not match its checksum"));
  EXPECT_EQ(error_in_loading(0), "no error");
}

}  // namespace
}  // namespace lockstep
